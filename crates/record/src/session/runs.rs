//! The runs of one recording, one after another.

use super::watch::{Ending, conclude, watch};
use crate::events::Event;
use crate::events::queue::Sender;
use crate::sources::sampler::{Sampler, Sampling};
use crate::sources::settings::Settings;
use crate::target::signals::Signals;
use crate::target::{Running, Target};
use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{Whence, lseek};
use std::io::{IsTerminal, stdin};
use std::os::fd::AsFd;
use std::time::Duration;

pub struct Series<'a> {
    pub target: Target,
    pub settings: &'a Settings,
    pub runs: u32,
    /// Of each run.
    pub duration: Option<Duration>,
    pub signals: &'a Signals,
    pub events: Sender,
}

pub struct Run {
    sampling: Sampling,
    running: Running,
    input: Input,
}

/// Standard input, as a run finds it.
enum Input {
    File {
        offset: i64,
    },
    /// With something in it.
    Pipe,
    Other,
}

impl Input {
    fn now() -> Self {
        let input = stdin();
        let mut watched = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut watched, PollTimeout::ZERO);
        let has_data = watched[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN));
        match lseek(&input, 0, Whence::SeekCur) {
            Ok(offset) => Self::File { offset },
            Err(_) if has_data && !input.is_terminal() => Self::Pipe,
            Err(_) => Self::Other,
        }
    }
}

impl Series<'_> {
    pub fn start(&mut self, sampler: Sampler) -> Result<Run> {
        let (input, mut sampling) = (Input::now(), sampler.start(self.events.clone())?);
        match self.target.start() {
            Ok(mut running) => {
                sampling.follow(&mut running);
                Ok(Run { sampling, running, input })
            }
            Err(error) => {
                sampling.stop();
                Err(error)
            }
        }
    }

    /// Returns the last run, whose program may still be running. An exit status is the first that is not 0.
    pub fn finish(mut self, mut run: Run, mut tick: impl FnMut(u32, Option<Duration>)) -> (Running, Ending) {
        if self.runs > 1 && self.target.pid().is_none() && matches!(run.input, Input::Pipe) {
            self.note("Standard input is a pipe, so what one run read was gone for the next. Redirect it from a file.".into());
        }
        let mut statuses = Vec::new();
        let (running, ending) = loop {
            let (number, Run { sampling, mut running, input }) = (statuses.len() as u32 + 1, run);
            let ending =
                watch(&mut running, self.signals, self.duration, &self.events, |time| tick(number, time));
            sampling.stop();
            // Ctrl-C may end the program before callsite hears of it.
            let interrupt = (self.runs > 1 && matches!(ending, Ending::Exited(_)))
                .then(|| self.signals.wait(Duration::ZERO))
                .flatten();
            statuses.push(if let Ending::Exited(status) = ending { status } else { 0 });
            let has_left = self.target.pid().is_some() && matches!(ending, Ending::Exited(_));
            if self.runs > 1 && (interrupt.is_some() || has_left || matches!(ending, Ending::Interrupted(_)))
            {
                self.cut_short(format!("Run {number} of {} was cut short.", self.runs));
                break (running, ending);
            }
            if number == self.runs {
                break (running, ending);
            }
            conclude(&mut running, ending, self.signals, || ());
            if let Input::File { offset } = input {
                let _ = lseek(stdin(), offset, Whence::SeekSet);
            }
            self.events.send(vec![Event::NextRun]);
            run = match Sampler::open(self.settings, self.target.pid())
                .and_then(|(sampler, _)| self.start(sampler))
            {
                Ok(next) => next,
                Err(error) => {
                    self.cut_short(format!("Run {} of {} did not start: {error:#}.", number + 1, self.runs));
                    break (running, Ending::Exited(1));
                }
            };
        };
        if let Some(other) = statuses.iter().position(|status| *status != statuses[0]) {
            let (first, number) = (statuses[0], other + 1);
            self.note(format!(
                "Run 1 exited with {first} and run {number} with {}, so they did not do the same work.",
                statuses[other]
            ));
        }
        match statuses.into_iter().find(|status| *status != 0) {
            Some(status) if matches!(ending, Ending::Exited(_)) => (running, Ending::Exited(status)),
            _ => (running, ending),
        }
    }

    fn note(&self, text: String) {
        self.events.send(vec![Event::Note(text)]);
    }

    fn cut_short(&self, text: String) {
        self.events.send(vec![Event::CutShort, Event::Note(text)]);
    }
}
