//! Fetching files by build ID from the servers of `DEBUGINFOD_URLS`, into the cache that gdb, perf
//! and elfutils share.

use anyhow::{Context, Result, bail, ensure};
use callsite_profile::Unit;
use callsite_profile::text::units::{age, cost};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use ureq::http::{HeaderName, HeaderValue};

/// For `DEBUGINFOD_TIMEOUT`, `DEBUGINFOD_MAXTIME` and `DEBUGINFOD_MAXSIZE`.
const LONGEST_SILENCE: u64 = 15;
const LONGEST_DOWNLOAD: u64 = 300;
const LARGEST_FILE: u64 = 8 << 30;
/// An empty file in the cache says that no server had it, and holds for this long.
const MISS_HOLDS: Duration = Duration::from_secs(600);
/// A server that sent nothing at all is left alone for this long, by later runs too.
const SILENCE_HOLDS: Duration = Duration::from_secs(3600);
const HOW_TO_SWITCH_OFF: &str = "To use no server, unset DEBUGINFOD_URLS.";
const SLOW_REFUSAL: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(100);
const BETWEEN_REPORTS: Duration = Duration::from_secs(2);

struct Server {
    url: String,
    /// Whether it has failed to answer in this run, and is not asked again.
    is_down: AtomicBool,
    /// A file in the cache that says that it sent nothing, and for how many seconds it was waited for.
    silence_mark: PathBuf,
}

impl Server {
    fn new(url: &str, cache: &Path) -> Self {
        let url = url.trim_end_matches('/').to_owned();
        let silence_mark = cache.join(format!("callsite-no-answer-{:08x}", crc32fast::hash(url.as_bytes())));
        Self { url, is_down: AtomicBool::new(false), silence_mark }
    }

    /// The address may hold a password, so messages give only this.
    fn host(&self) -> String {
        let url = self.url.parse::<ureq::http::Uri>().ok();
        url.and_then(|url| url.host().map(str::to_owned)).unwrap_or("a server of DEBUGINFOD_URLS".to_owned())
    }

    /// How long ago an earlier run gave up on it. A run that is willing to wait longer tries again.
    fn silent_since(&self) -> Option<Duration> {
        let age = fs::metadata(&self.silence_mark).ok()?.modified().ok()?.elapsed().ok()?;
        let waited: u64 = fs::read_to_string(&self.silence_mark).ok()?.parse().ok()?;
        (age < SILENCE_HOLDS && limit("DEBUGINFOD_TIMEOUT", LONGEST_SILENCE) <= waited).then_some(age)
    }
}

pub struct Debuginfod {
    servers: Vec<Server>,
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
        let home = std::env::home_dir().unwrap_or_default();
        let cache = variable("DEBUGINFOD_CACHE_PATH")
            .or(Some(home.join(".debuginfod_client_cache")).filter(|old| old.is_dir()))
            .unwrap_or(variable("XDG_CACHE_HOME").unwrap_or(home.join(".cache")).join("debuginfod_client"));
        let servers = Vec::from_iter(urls.map(|url| Server::new(url, &cache)));
        (!servers.is_empty()).then(|| Self { servers, cache, is_cancelled: AtomicBool::new(false), say })
    }

    /// Ends the downloads that are running, and starts no more.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub(crate) fn cached(&self, id: &[u8], kind: &str) -> Option<PathBuf> {
        let path = self.cache.join(hex::encode(id)).join(kind);
        crate::elf::Elf::open(&path, &path).is_ok_and(|elf| elf.has_build_id(id)).then_some(path)
    }

    /// `kind` is `debuginfo` or `executable`, and `name` is for the user. `None` if no server has it.
    pub(crate) fn fetch(&self, id: &[u8], kind: &str, name: &str) -> Result<Option<PathBuf>> {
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
        for server in &self.servers {
            if let Some(folder) = server.url.strip_prefix("file://") {
                match Path::new(folder).join("buildid").join(hex::encode(id)).join(kind) {
                    file if file.exists() => return Ok(Some(file)),
                    _ => continue,
                }
            }
            let host = server.host();
            let url = format!("{}/buildid/{}/{kind}", server.url, hex::encode(id));
            let fetched = match self.is_down(server) {
                true => Err(anyhow::anyhow!("it did not answer an earlier request")),
                false => self.download(server, url, id, &path, &format!("{kind} of {name} from {host}")),
            };
            match fetched {
                Ok(true) => return Ok(Some(path)),
                Ok(false) => {}
                Err(error) => failure = Some(error.context(format!("debuginfod at {host} failed"))),
            }
        }
        failure.map_or_else(|| File::create(&path).map(|_| None).map_err(Into::into), Err)
    }

    /// Tells the user once if an earlier run found the server silent.
    fn is_down(&self, server: &Server) -> bool {
        if let Some(since) = server.silent_since()
            && !server.is_down.swap(true, Relaxed)
        {
            (self.say)(&format!(
                "Skipping debuginfod at {}, which did not answer {} ago. To try it again now, delete {}. {HOW_TO_SWITCH_OFF}",
                server.host(),
                age(since),
                server.silence_mark.display()
            ));
        }
        server.is_down.load(Relaxed)
    }

    fn remember_silence(&self, server: &Server, waited: Duration) {
        if !server.is_down.swap(true, Relaxed) {
            // Without the mark, the next run only waits once more.
            let _ = fs::write(&server.silence_mark, waited.as_secs().to_string());
            (self.say)(&format!(
                "debuginfod at {} does not answer, so callsite will skip it for {}. {HOW_TO_SWITCH_OFF}",
                server.host(),
                age(SILENCE_HOLDS)
            ));
        }
    }

    /// Whether the server had it. The transfer has a thread of its own, so that a stalled one can be left behind.
    fn download(&self, server: &Server, url: String, id: &[u8], path: &Path, what: &str) -> Result<bool> {
        let headers = headers()?;
        let part = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        let (file, (done, outcome)) = (part.reopen()?, mpsc::channel());
        ensure!(!self.is_cancelled.load(Relaxed), "the download was interrupted");
        std::thread::spawn(move || done.send(transfer(&url, headers, file)));

        let silence = Duration::from_secs(limit("DEBUGINFOD_TIMEOUT", LONGEST_SILENCE));
        let longest = Duration::from_secs(limit("DEBUGINFOD_MAXTIME", LONGEST_DOWNLOAD));
        let started = Instant::now();
        let (mut size, mut grew, mut reported) = (0, started, None::<Instant>);
        let is_there = loop {
            if let Ok(outcome) = outcome.recv_timeout(TICK) {
                let is_refused = |error: &anyhow::Error| {
                    matches!(error.downcast_ref(), Some(ureq::Error::Io(_) | ureq::Error::HostNotFound))
                };
                match outcome.as_ref().is_err_and(is_refused) {
                    // A name that does not resolve, or a route that is missing, can take seconds to fail.
                    true if size == 0 && started.elapsed() > SLOW_REFUSAL => {
                        self.remember_silence(server, silence)
                    }
                    true => server.is_down.store(true, Relaxed),
                    false => {}
                }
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
                match size {
                    0 => self.remember_silence(server, silence),
                    _ => server.is_down.store(true, Relaxed),
                }
                bail!("it sent nothing for {} s (DEBUGINFOD_TIMEOUT)", silence.as_secs());
            }
            if reported.map_or(started.elapsed() > TICK * 5, |last| last.elapsed() > BETWEEN_REPORTS) {
                (self.say)(&format!("Downloading the {what}: {} so far.", cost(size, Unit::Bytes)));
                reported = Some(Instant::now());
            }
        };
        if is_there {
            let elf = crate::elf::Elf::open(part.path(), path).context("what it sent cannot be used")?;
            ensure!(elf.has_build_id(id), "what it sent has another build ID");
            (self.say)(&format!("Downloaded the {what}: {}.", cost(elf.size() as u64, Unit::Bytes)));
            part.persist(path)?;
        }
        Ok(is_there)
    }
}

/// Those of `DEBUGINFOD_HEADERS_FILE`, which has one `Name: value` on each line. They often hold a secret, so no
/// message quotes them.
fn headers() -> Result<Vec<(HeaderName, HeaderValue)>> {
    let Some(path) = variable("DEBUGINFOD_HEADERS_FILE") else { return Ok(Vec::new()) };
    let file = format!("{} (DEBUGINFOD_HEADERS_FILE)", path.display());
    let bytes = fs::read(&path).with_context(|| format!("cannot read {file}"))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
    };
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'));
    lines
        .map(|(number, line)| {
            header(line).with_context(|| format!("line {number} of {file} is not `Name: value`"))
        })
        .collect()
}

fn transfer(url: &str, headers: Vec<(HeaderName, HeaderValue)>, mut file: File) -> Result<bool> {
    let request = super::http::settings().build().new_agent().get(url);
    match headers.into_iter().fold(request, |request, (name, value)| request.header(name, value)).call() {
        Err(ureq::Error::StatusCode(404)) => Ok(false),
        response => {
            let body =
                response?.into_body().into_with_config().limit(limit("DEBUGINFOD_MAXSIZE", LARGEST_FILE));
            std::io::copy(&mut body.reader(), &mut file)?;
            Ok(true)
        }
    }
}
