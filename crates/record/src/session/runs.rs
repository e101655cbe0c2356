//! Running the program once, or several times in a row for `--repeat`.

use super::shutdown::shut_down;
use super::watch::{Ending, Until, Update, watch};
use crate::events::Event;
use crate::events::queue::Sender;
use crate::process::signals::Signals;
use crate::process::{Running, Scope, Target};
use crate::processor::{SecondUnwinder, SharedProcessor};
use crate::sources::heap;
use crate::sources::sampler::{Sampler, Sampling};
use crate::sources::settings::Settings;
use anyhow::Result;
use callsite_profile::logging::LogError;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{Whence, lseek};
use std::io::{IsTerminal, stdin};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

/// All the runs of one recording.
pub struct Runs<'a> {
    pub target: Target,
    pub settings: &'a Settings,
    pub preload: Option<&'a heap::Preload>,
    pub count: u32,
    pub until: Until,
    pub signals: &'a Signals,
    pub events: Sender,
    pub processor: Arc<SharedProcessor>,
}

/// A run that has started.
pub struct Run {
    sampling: Sampling,
    running: Running,
    stdin: StdinState,
}

/// The state of standard input at the start of a run. It decides whether the next run can read the same input.
enum StdinState {
    Seekable { offset: i64 },
    PipeWithData,
    Other,
}

impl StdinState {
    fn current() -> Self {
        let stdin = stdin();
        let mut descriptors = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
        poll(&mut descriptors, PollTimeout::ZERO).ok_or_log("poll standard input");
        let has_data = descriptors[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN));
        match lseek(&stdin, 0, Whence::SeekCur) {
            Ok(offset) => Self::Seekable { offset },
            Err(_) if has_data && !stdin.is_terminal() => Self::PipeWithData,
            Err(_) => Self::Other,
        }
    }

    fn rewind(&self) {
        if let Self::Seekable { offset } = *self {
            lseek(stdin(), offset, Whence::SeekSet).ok_or_log("rewind standard input");
        }
    }
}

impl Runs<'_> {
    /// Starts the sampler, and then the program.
    pub fn start(&mut self, sampler: Sampler) -> Result<Run> {
        let stdin = StdinState::current();
        let unwinder = Arc::new(SecondUnwinder::new(self.processor.clone()));
        let mut sampling = sampler.start(self.events.clone(), unwinder)?;
        let start_heap = |preload| {
            heap::Sampling::start(preload, self.events.clone(), SecondUnwinder::new(self.processor.clone()))
        };
        let started = self.preload.map(start_heap).transpose().and_then(|heap| {
            sampling.heap = heap;
            self.target.start()
        });
        match started {
            Ok(mut running) => {
                sampling.follow(&mut running);
                Ok(Run { sampling, running, stdin })
            }
            Err(error) => {
                sampling.stop();
                Err(error)
            }
        }
    }

    /// Waits for the first run, and does all the others. `on_update` gets the number of the run, counting from 1, and
    /// what `watch` reports.
    ///
    /// Returns the program of the last run, which may still be running. If it has exited, the status is the first one
    /// among all runs that is not 0.
    pub fn finish(
        mut self,
        mut run: Run,
        mut on_update: impl FnMut(u32, Update<Duration>),
    ) -> (Running, Ending) {
        if self.count > 1
            && self.target.scope() == Scope::NextChild
            && matches!(run.stdin, StdinState::PipeWithData)
        {
            self.note(
                "Standard input is a pipe, so the input that one run read was missing in the next. \
                 Redirect it from a file instead."
                    .to_owned(),
            );
        }
        let mut statuses = Vec::new();
        let (running, ending) = loop {
            let number = statuses.len() as u32 + 1;
            let Run { sampling, mut running, stdin } = run;
            let report = |update| on_update(number, update);
            let ending =
                watch(&mut running, self.signals, (self.until, self.settings.interval), &self.events, report);
            sampling.stop();
            statuses.push(if let Ending::Exited(status) = ending { status } else { 0 });
            if self.count > 1 && self.was_cut_short(ending) {
                self.mark_cut_short(format!("Run {number} of {} was cut short.", self.count));
                break (running, ending);
            }
            if number == self.count {
                break (running, ending);
            }
            shut_down(&mut running, ending, self.signals);
            stdin.rewind();
            run = match self.start_next() {
                Ok(next) => next,
                Err(error) => {
                    self.mark_cut_short(format!(
                        "Run {} of {} did not start: {error:#}.",
                        number + 1,
                        self.count
                    ));
                    break (running, Ending::Exited(1));
                }
            };
        };
        self.note_if_statuses_differ(&statuses);
        match statuses.into_iter().find(|status| *status != 0) {
            Some(status) if matches!(ending, Ending::Exited(_)) => (running, Ending::Exited(status)),
            _ => (running, ending),
        }
    }

    fn start_next(&mut self) -> Result<Run> {
        self.events.send(vec![Event::NextRun]);
        let (sampler, _) = Sampler::open(self.settings, self.target.scope())?;
        self.start(sampler)
    }

    /// Whether a run ended early, so that no other run should follow it.
    fn was_cut_short(&self, ending: Ending) -> bool {
        match ending {
            Ending::TimeUp => false,
            Ending::Interrupted(_) => true,
            Ending::Exited(_) => {
                // Ctrl-C can end the program before callsite has seen its own signal, so check for one now.
                let was_interrupted = self.signals.wait(Duration::ZERO).is_some();
                // A process that callsite attached to cannot be started again.
                was_interrupted || self.target.scope() != Scope::NextChild
            }
        }
    }

    fn note_if_statuses_differ(&self, statuses: &[u8]) {
        if let Some(index) = statuses.iter().position(|status| *status != statuses[0]) {
            let (first, other, number) = (statuses[0], statuses[index], index + 1);
            self.note(format!(
                "Run 1 exited with {first} and run {number} with {other}, so they did not do the same work."
            ));
        }
    }

    fn note(&self, text: String) {
        self.events.send(vec![Event::Note(text)]);
    }

    fn mark_cut_short(&self, note: String) {
        self.events.send(vec![Event::CutShort, Event::Note(note)]);
    }
}
