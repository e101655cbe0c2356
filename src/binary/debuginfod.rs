//! Fetching files by build ID from the servers of `DEBUGINFOD_URLS`, into the cache that gdb, perf
//! and elfutils share.

use crate::profile::Unit;
use crate::units::cost;
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// For `DEBUGINFOD_TIMEOUT`, `DEBUGINFOD_MAXTIME` and `DEBUGINFOD_MAXSIZE`.
const LONGEST_SILENCE: u64 = 15;
const LONGEST_DOWNLOAD: u64 = 300;
const LARGEST_FILE: u64 = 8 << 30;
/// An empty file in the cache says that no server had it, and holds for this long.
const MISS_HOLDS: Duration = Duration::from_secs(600);
const TICK: Duration = Duration::from_millis(100);
const BETWEEN_REPORTS: Duration = Duration::from_secs(2);

pub struct Debuginfod {
    /// Each with whether it has failed to answer, and is not asked again.
    servers: Vec<(String, AtomicBool)>,
    cache: PathBuf,
    is_cancelled: AtomicBool,
    /// Tells the user of progress.
    say: fn(&str),
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// 0 is no limit.
fn limit(name: &str, default: u64) -> u64 {
    let stated = std::env::var(name).ok().and_then(|text| text.trim().parse().ok());
    Some(stated.unwrap_or(default)).filter(|limit| *limit > 0).unwrap_or(u64::MAX)
}

impl Debuginfod {
    pub fn from_environment(say: fn(&str)) -> Option<Self> {
        let urls = std::env::var("DEBUGINFOD_URLS").ok()?;
        // The list may also hold policies, such as `ima:ignore`.
        let urls = urls.split_whitespace().filter(|url| !url.starts_with("ima:"));
        let servers =
            Vec::from_iter(urls.map(|url| (url.trim_end_matches('/').to_owned(), AtomicBool::new(false))));
        let home = std::env::home_dir().unwrap_or_default();
        let cache = variable("DEBUGINFOD_CACHE_PATH")
            .or(Some(home.join(".debuginfod_client_cache")).filter(|old| old.is_dir()))
            .unwrap_or(variable("XDG_CACHE_HOME").unwrap_or(home.join(".cache")).join("debuginfod_client"));
        (!servers.is_empty()).then(|| Self { servers, cache, is_cancelled: AtomicBool::new(false), say })
    }

    /// Ends the downloads that are running, and starts no more.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub(super) fn cached(&self, id: &[u8], kind: &str) -> Option<PathBuf> {
        let path = self.cache.join(hex::encode(id)).join(kind);
        super::Elf::open(&path, &path).is_ok_and(|elf| elf.has_build_id(id)).then_some(path)
    }

    /// `kind` is `debuginfo` or `executable`, and `name` is for the user. `None` if no server has it.
    pub(super) fn fetch(&self, id: &[u8], kind: &str, name: &str) -> Result<Option<PathBuf>> {
        let folder = self.cache.join(hex::encode(id));
        let path = folder.join(kind);
        match fs::metadata(&path) {
            _ if self.cached(id, kind).is_some() => return Ok(Some(path)),
            Ok(damaged) if damaged.len() > 0 => {}
            Ok(miss) if miss.modified()?.elapsed().is_ok_and(|age| age < MISS_HOLDS) => return Ok(None),
            _ => {}
        }
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot write to the cache {}", self.cache.display()))?;
        let mut failure = None;
        for (server, is_down) in &self.servers {
            if let Some(folder) = server.strip_prefix("file://") {
                match Path::new(folder).join("buildid").join(hex::encode(id)).join(kind) {
                    file if file.exists() => return Ok(Some(file)),
                    _ => continue,
                }
            }
            let host = server.parse::<ureq::http::Uri>().ok().and_then(|url| url.host().map(str::to_owned));
            let host = host.unwrap_or("a server of DEBUGINFOD_URLS".to_owned());
            let url = format!("{server}/buildid/{}/{kind}", hex::encode(id));
            let fetched = match is_down.load(Relaxed) {
                true => Err(anyhow::anyhow!("it did not answer an earlier request")),
                false => self.download(url, id, &path, &format!("{kind} of {name} from {host}"), is_down),
            };
            match fetched {
                Ok(true) => return Ok(Some(path)),
                Ok(false) => {}
                Err(error) => failure = Some(error.context(format!("debuginfod at {host} failed"))),
            }
        }
        failure.map_or_else(|| File::create(&path).map(|_| None).map_err(Into::into), Err)
    }

    /// Whether the server had it. The transfer has a thread of its own, so that a stalled one can be left behind.
    fn download(
        &self,
        url: String,
        id: &[u8],
        path: &Path,
        what: &str,
        is_down: &AtomicBool,
    ) -> Result<bool> {
        let part = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        let (file, (done, outcome)) = (part.reopen()?, mpsc::channel());
        ensure!(!self.is_cancelled.load(Relaxed), "the download was interrupted");
        std::thread::spawn(move || done.send(transfer(&url, file)));

        let silence = Duration::from_secs(limit("DEBUGINFOD_TIMEOUT", LONGEST_SILENCE));
        let longest = Duration::from_secs(limit("DEBUGINFOD_MAXTIME", LONGEST_DOWNLOAD));
        let started = Instant::now();
        let (mut size, mut grew, mut reported) = (0, started, None::<Instant>);
        let is_there = loop {
            if let Ok(outcome) = outcome.recv_timeout(TICK) {
                let is_refused = |error: &anyhow::Error| {
                    matches!(error.downcast_ref(), Some(ureq::Error::Io(_) | ureq::Error::HostNotFound))
                };
                is_down.fetch_or(outcome.as_ref().is_err_and(is_refused), Relaxed);
                break outcome?;
            }
            let now = part.as_file().metadata()?.len();
            if std::mem::replace(&mut size, now) != now {
                grew = Instant::now();
            }
            ensure!(!self.is_cancelled.load(Relaxed), "the download was interrupted");
            ensure!(
                started.elapsed() < longest,
                "the download took over {} s (DEBUGINFOD_MAXTIME)",
                longest.as_secs()
            );
            if grew.elapsed() >= silence {
                is_down.store(true, Relaxed);
                bail!("it sent nothing for {} s (DEBUGINFOD_TIMEOUT)", silence.as_secs());
            }
            if reported.map_or(started.elapsed() > TICK * 5, |last| last.elapsed() > BETWEEN_REPORTS) {
                (self.say)(&format!("Downloading the {what}: {} so far.", cost(size, Unit::Bytes)));
                reported = Some(Instant::now());
            }
        };
        if is_there {
            let elf = super::Elf::open(part.path(), path).context("what it sent cannot be used")?;
            ensure!(elf.has_build_id(id), "what it sent has another build ID");
            (self.say)(&format!("Downloaded the {what}: {}.", cost(elf.size() as u64, Unit::Bytes)));
            part.persist(path)?;
        }
        Ok(is_there)
    }
}

fn transfer(url: &str, mut file: File) -> Result<bool> {
    match crate::http::settings().build().new_agent().get(url).call() {
        Err(ureq::Error::StatusCode(404)) => Ok(false),
        response => {
            let body =
                response?.into_body().into_with_config().limit(limit("DEBUGINFOD_MAXSIZE", LARGEST_FILE));
            std::io::copy(&mut body.reader(), &mut file)?;
            Ok(true)
        }
    }
}
