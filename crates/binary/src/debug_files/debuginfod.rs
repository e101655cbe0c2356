//! Fetching files by build ID from the servers in `DEBUGINFOD_URLS`, into the cache that gdb, perf and elfutils share.

use crate::elf::Elf;
use anyhow::{Context, Result, anyhow, ensure};
use callsite_profile::Unit;
use callsite_profile::logging::LogError;
use callsite_profile::text::units::{age, cost};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};
use ureq::http::{HeaderName, HeaderValue};

/// The default for `DEBUGINFOD_TIMEOUT`: how many seconds a server may send nothing.
const DEFAULT_TIMEOUT: u64 = 15;
/// The default for `DEBUGINFOD_MAXTIME`: how many seconds a whole download may take.
const DEFAULT_MAX_TIME: u64 = 300;
/// The default for `DEBUGINFOD_MAXSIZE`, in bytes.
const DEFAULT_MAX_SIZE: u64 = 8 << 30;
/// An empty file in the cache records that no server had the file. It is believed for this long.
const CACHED_MISS_LIFETIME: Duration = Duration::from_secs(600);
/// A server that sent nothing at all is skipped for this long, by later runs too.
const UNRESPONSIVE_LIFETIME: Duration = Duration::from_secs(3600);
/// A connection that takes longer than this to fail counts as a server that does not respond.
const SLOW_FAILURE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_PROGRESS_DELAY: Duration = Duration::from_millis(500);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const HOW_TO_SWITCH_OFF: &str = "To use no server, unset DEBUGINFOD_URLS.";

type Headers = Vec<(HeaderName, HeaderValue)>;

/// Why a download failed. Only the server's faults are reported under its name.
enum DownloadError {
    Server(anyhow::Error),
    /// The cause is on this machine: the headers file, the cache or an interruption.
    Local(anyhow::Error),
}

fn cache_error(error: io::Error) -> DownloadError {
    DownloadError::Local(
        anyhow!(error).context("cannot write to the debuginfod cache (DEBUGINFOD_CACHE_PATH)"),
    )
}

struct Server {
    url: String,
    /// Whether it has failed to answer in this run. It is then not asked again.
    is_down: AtomicBool,
    /// A file in the cache that records that the server sent nothing. It holds the timeout in seconds.
    unresponsive_marker: PathBuf,
}

impl Server {
    fn new(url: &str, cache: &Path) -> Self {
        let url = url.trim_end_matches('/').to_owned();
        let unresponsive_marker =
            cache.join(format!("callsite-no-answer-{:08x}", crc32fast::hash(url.as_bytes())));
        Self { url, is_down: AtomicBool::new(false), unresponsive_marker }
    }

    /// The URL may contain a password, so messages give only the host.
    fn host(&self) -> String {
        let url = self.url.parse::<ureq::http::Uri>().ok();
        url.and_then(|url| url.host().map(str::to_owned)).unwrap_or("a server of DEBUGINFOD_URLS".to_owned())
    }

    /// How long ago an earlier run gave up on the server. Returns `None` if the server should be tried, which it also
    /// is when this run has a longer timeout.
    fn unresponsive_for(&self) -> Option<Duration> {
        let age = fs::metadata(&self.unresponsive_marker).ok()?.modified().ok()?.elapsed().ok()?;
        let waited: u64 = fs::read_to_string(&self.unresponsive_marker).ok()?.parse().ok()?;
        (age < UNRESPONSIVE_LIFETIME && timeout().as_secs() <= waited).then_some(age)
    }

    /// Marks the server as down, and returns whether that is news.
    fn mark_down(&self) -> bool {
        !self.is_down.swap(true, Relaxed)
    }
}

/// A debuginfod client.
pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    headers_file: Option<PathBuf>,
    /// The contents of `headers_file`, or why it cannot be used. It is read before the first request.
    headers: OnceLock<Result<Headers, String>>,
    is_cancelled: AtomicBool,
    /// Shows a message about progress or a problem to the user.
    notify: fn(&str),
}

fn path_from_environment(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Reads a limit from an environment variable, in which 0 means that there is no limit.
fn limit_from_environment(name: &str, default: u64) -> u64 {
    let Ok(text) = std::env::var(name) else { return default };
    match text.trim().parse().ok_or_log(format_args!("parse {name}")) {
        Some(0) => u64::MAX,
        limit => limit.unwrap_or(default),
    }
}

fn timeout() -> Duration {
    Duration::from_secs(limit_from_environment("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT))
}

/// The cache folder, chosen as elfutils chooses it.
fn cache_folder() -> PathBuf {
    if let Some(folder) = path_from_environment("DEBUGINFOD_CACHE_PATH") {
        return folder;
    }
    let home = std::env::home_dir().unwrap_or_default();
    let legacy = home.join(".debuginfod_client_cache");
    if legacy.is_dir() {
        return legacy;
    }
    path_from_environment("XDG_CACHE_HOME").unwrap_or(home.join(".cache")).join("debuginfod_client")
}

impl Debuginfod {
    /// Returns `None` if `DEBUGINFOD_URLS` names no server. `notify` shows a message to the user.
    pub fn from_environment(notify: fn(&str)) -> Option<Self> {
        let urls = std::env::var("DEBUGINFOD_URLS").ok()?;
        let client =
            Self::new(&urls, cache_folder(), path_from_environment("DEBUGINFOD_HEADERS_FILE"), notify);
        (!client.servers.is_empty()).then_some(client)
    }

    fn new(urls: &str, cache: PathBuf, headers_file: Option<PathBuf>, notify: fn(&str)) -> Self {
        // The list may also contain policies, such as `ima:ignore`.
        let urls = urls.split_whitespace().filter(|url| !url.starts_with("ima:"));
        let servers = urls.map(|url| Server::new(url, &cache)).collect();
        Self {
            servers,
            cache,
            headers_file,
            headers: OnceLock::new(),
            is_cancelled: AtomicBool::new(false),
            notify,
        }
    }

    /// Ends the downloads that are running, and starts no more.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// The file in the cache, if it is there and has this build ID. `kind` is `debuginfo` or `executable`.
    pub(crate) fn cached(&self, build_id: &[u8], kind: &str) -> Option<PathBuf> {
        let path = self.cache.join(hex::encode(build_id)).join(kind);
        Elf::open(&path, &path).is_ok_and(|elf| elf.has_build_id(build_id)).then_some(path)
    }

    /// Returns the file from the cache or from the first server that has it, or `None` if no server has it. `kind` is
    /// `debuginfo` or `executable`, and `name` is what messages call the binary.
    pub(crate) fn fetch(&self, build_id: &[u8], kind: &str, name: &str) -> Result<Option<PathBuf>> {
        if let Some(path) = self.cached(build_id, kind) {
            return Ok(Some(path));
        }
        let folder = self.cache.join(hex::encode(build_id));
        let path = folder.join(kind);
        if let Ok(file) = fs::metadata(&path)
            && file.len() == 0
            && file.modified()?.elapsed().is_ok_and(|age| age < CACHED_MISS_LIFETIME)
        {
            return Ok(None);
        }
        let cannot_write = || format!("cannot write to the cache {}", self.cache.display());
        fs::create_dir_all(&folder).with_context(cannot_write)?;
        let mut failure = None;
        for server in &self.servers {
            if let Some(root) = server.url.strip_prefix("file://") {
                let file = Path::new(root).join("buildid").join(hex::encode(build_id)).join(kind);
                if file.exists() {
                    return Ok(Some(file));
                }
                continue;
            }
            let host = server.host();
            let url = format!("{}/buildid/{}/{kind}", server.url, hex::encode(build_id));
            match self.download(server, url, build_id, &path, &format!("{kind} of {name} from {host}")) {
                Ok(true) => return Ok(Some(path)),
                Ok(false) => {}
                Err(DownloadError::Server(error)) => {
                    failure = Some(error.context(format!("debuginfod at {host} failed")))
                }
                Err(DownloadError::Local(error)) => failure = Some(error),
            }
        }
        if let Some(error) = failure {
            return Err(error);
        }
        // The empty file records the miss.
        File::create(&path).with_context(cannot_write)?;
        Ok(None)
    }

    /// The headers to send with each request. If their file is unusable, this tells the user once, because not every
    /// caller has a place to report an error.
    fn headers(&self) -> Result<Headers> {
        let Some(path) = &self.headers_file else { return Ok(Vec::new()) };
        let headers = self.headers.get_or_init(|| match read_headers(path) {
            Ok(headers) => Ok(headers),
            Err(error) => {
                (self.notify)(&format!(
                    "Skipping debuginfod: {error:#}. Correct the file, or unset DEBUGINFOD_HEADERS_FILE."
                ));
                Err(format!("debuginfod was not asked: {error:#}"))
            }
        });
        headers.clone().map_err(anyhow::Error::msg)
    }

    /// Whether to skip the server. If an earlier run found it unresponsive, this tells the user once.
    fn should_skip(&self, server: &Server) -> bool {
        if let Some(elapsed) = server.unresponsive_for()
            && server.mark_down()
        {
            (self.notify)(&format!(
                "Skipping debuginfod at {}, which did not answer {} ago. To try it again now, delete {}. {HOW_TO_SWITCH_OFF}",
                server.host(),
                age(elapsed),
                server.unresponsive_marker.display()
            ));
        }
        server.is_down.load(Relaxed)
    }

    /// Marks a server as down. If `is_unresponsive`, later runs skip it too.
    fn give_up_on(&self, server: &Server, is_unresponsive: bool) {
        if server.mark_down() && is_unresponsive {
            // Without the marker, the next run only has to wait once more.
            fs::write(&server.unresponsive_marker, timeout().as_secs().to_string())
                .ok_or_log(format_args!("write {}", server.unresponsive_marker.display()));
            (self.notify)(&format!(
                "debuginfod at {} does not answer, so callsite will skip it for {}. {HOW_TO_SWITCH_OFF}",
                server.host(),
                age(UNRESPONSIVE_LIFETIME)
            ));
        }
    }

    fn check_not_cancelled(&self) -> Result<(), DownloadError> {
        if self.is_cancelled.load(Relaxed) {
            return Err(DownloadError::Local(anyhow!("the download from debuginfod was interrupted")));
        }
        Ok(())
    }

    /// Downloads `url` to `path`, and returns whether the server had the file. Messages call it `description`.
    fn download(
        &self,
        server: &Server,
        url: String,
        build_id: &[u8],
        path: &Path,
        description: &str,
    ) -> Result<bool, DownloadError> {
        let headers = self.headers().map_err(DownloadError::Local)?;
        if self.should_skip(server) {
            return Err(DownloadError::Server(anyhow!("it did not answer an earlier request")));
        }
        self.check_not_cancelled()?;
        let partial = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).map_err(cache_error)?;
        let file = partial.reopen().map_err(cache_error)?;
        // The transfer has a thread of its own, so that a stalled one can be abandoned.
        let (sender, outcome) = mpsc::channel();
        std::thread::spawn(move || sender.send(transfer(&url, headers, file)));
        if !self.wait_for_transfer(server, &outcome, partial.as_file(), description)? {
            return Ok(false);
        }
        let size = check_download(partial.path(), path, build_id).map_err(DownloadError::Server)?;
        (self.notify)(&format!("Downloaded the {description}: {}.", cost(size, Unit::Bytes)));
        partial.persist(path).map_err(|error| cache_error(error.error))?;
        Ok(true)
    }

    /// Waits for the outcome of a transfer into `file`. Meanwhile it reports progress and enforces the time limits.
    fn wait_for_transfer(
        &self,
        server: &Server,
        outcome: &mpsc::Receiver<Result<bool, DownloadError>>,
        file: &File,
        description: &str,
    ) -> Result<bool, DownloadError> {
        let timeout = timeout();
        let max_time = Duration::from_secs(limit_from_environment("DEBUGINFOD_MAXTIME", DEFAULT_MAX_TIME));
        let started = Instant::now();
        let (mut size, mut last_growth, mut next_report) = (0, started, started + FIRST_PROGRESS_DELAY);
        loop {
            if let Ok(outcome) = outcome.recv_timeout(POLL_INTERVAL) {
                if let Err(DownloadError::Server(error)) = &outcome
                    && matches!(error.downcast_ref(), Some(ureq::Error::Io(_) | ureq::Error::HostNotFound))
                {
                    // A name that does not resolve, or a missing route, can take seconds to fail.
                    self.give_up_on(server, size == 0 && started.elapsed() > SLOW_FAILURE);
                }
                return outcome;
            }
            let new_size = file.metadata().map_err(cache_error)?.len();
            if new_size != size {
                (size, last_growth) = (new_size, Instant::now());
            }
            self.check_not_cancelled()?;
            if started.elapsed() >= max_time {
                let error = anyhow!("the download took over {} s (DEBUGINFOD_MAXTIME)", max_time.as_secs());
                return Err(DownloadError::Server(error));
            }
            if last_growth.elapsed() >= timeout {
                self.give_up_on(server, size == 0);
                let error = anyhow!("it sent nothing for {} s (DEBUGINFOD_TIMEOUT)", timeout.as_secs());
                return Err(DownloadError::Server(error));
            }
            if Instant::now() > next_report {
                (self.notify)(&format!("Downloading the {description}: {} so far.", cost(size, Unit::Bytes)));
                next_report = Instant::now() + PROGRESS_INTERVAL;
            }
        }
    }
}

/// Checks that the file at `downloaded` is an ELF file with this build ID, and returns its size.
fn check_download(downloaded: &Path, path: &Path, build_id: &[u8]) -> Result<u64> {
    let elf = Elf::open(downloaded, path).context("what it sent cannot be used")?;
    ensure!(elf.has_build_id(build_id), "what it sent has another build ID");
    Ok(elf.size() as u64)
}

/// Reads a file with one `Name: value` on each line. Headers often contain a secret, so no error quotes them.
fn read_headers(path: &Path) -> Result<Headers> {
    let file = format!("{} (DEBUGINFOD_HEADERS_FILE)", path.display());
    let bytes = fs::read(path).with_context(|| format!("cannot read {file}"))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
    };
    let mut headers = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        if !line.trim().is_empty() && !line.starts_with('#') {
            headers
                .push(parse(line).with_context(|| format!("line {number} of {file} is not `Name: value`"))?);
        }
    }
    Ok(headers)
}

/// Requests `url` and writes the response's body to `file`. Returns false if the server does not have it.
fn transfer(url: &str, headers: Headers, mut file: File) -> Result<bool, DownloadError> {
    let mut request = super::http::settings().build().new_agent().get(url);
    for (name, value) in headers {
        request = request.header(name, value);
    }
    let response = match request.call() {
        Ok(response) => response,
        Err(ureq::Error::StatusCode(404)) => return Ok(false),
        Err(error) => return Err(DownloadError::Server(error.into())),
    };
    let max_size = limit_from_environment("DEBUGINFOD_MAXSIZE", DEFAULT_MAX_SIZE);
    let mut body = response.into_body().into_with_config().limit(max_size).reader();
    // `io::copy` would not tell a failure of the server from a full disk.
    let mut buffer = vec![0; 64 << 10];
    loop {
        match body.read(&mut buffer) {
            Ok(0) => return Ok(true),
            Ok(length) => file.write_all(&buffer[..length]).map_err(cache_error)?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(DownloadError::Server(error.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::TcpListener;

    const BUILD_ID: &[u8] = &[0xab; 20];

    /// A server on the loopback interface that must get no request, and its URL.
    fn unused_server() -> (TcpListener, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        (listener, url)
    }

    fn error_of(client: &Debuginfod) -> String {
        format!("{:#}", client.fetch(BUILD_ID, "debuginfo", "program").unwrap_err())
    }

    #[test]
    fn an_unusable_headers_file_is_not_blamed_on_the_server() {
        let (folder, (listener, url)) = (tempfile::tempdir().unwrap(), unused_server());
        let headers = folder.path().join("headers");
        let client = || Debuginfod::new(&url, folder.path().join("cache"), Some(headers.clone()), |_| {});
        let file = format!("{} (DEBUGINFOD_HEADERS_FILE)", headers.display());

        assert_eq!(
            error_of(&client()),
            format!("debuginfod was not asked: cannot read {file}: No such file or directory (os error 2)")
        );
        // The first failure must not have been cached as a miss.
        fs::write(&headers, "# a comment\nBearer s3cret\n").unwrap();
        assert_eq!(
            error_of(&client()),
            format!("debuginfod was not asked: line 2 of {file} is not `Name: value`")
        );
        assert_eq!(listener.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }

    #[test]
    fn a_local_folder_needs_no_headers() {
        let (folder, (_listener, url)) = (tempfile::tempdir().unwrap(), unused_server());
        let file = folder.path().join(format!("buildid/{}/debuginfo", hex::encode(BUILD_ID)));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, "").unwrap();
        let urls = format!("{url} file://{}", folder.path().display());
        let client =
            Debuginfod::new(&urls, folder.path().join("cache"), Some(folder.path().join("missing")), |_| {});
        assert_eq!(client.fetch(BUILD_ID, "debuginfo", "program").unwrap(), Some(file));
    }

    #[test]
    fn an_interruption_is_not_blamed_on_the_server() {
        let (folder, (_listener, url)) = (tempfile::tempdir().unwrap(), unused_server());
        let client = Debuginfod::new(&url, folder.path().to_owned(), None, |_| {});
        client.cancel();
        assert_eq!(error_of(&client), "the download from debuginfod was interrupted");
    }
}
