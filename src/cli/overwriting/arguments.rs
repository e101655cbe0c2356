//! Finds the files that a program's arguments may name.
//!
//! Only the program knows its own syntax, so this module tries every common way to embed a path in an argument.
//! A wrong guess is harmless unless it happens to be the very file that is about to be replaced.

use callsite_profile::logging::LogError;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The characters that end a word in a shell command, unless they are quoted.
const SHELL_SEPARATORS: &[u8] = b" \t\r\n<>;|&()`";
/// The characters that set a path apart within a word, as in `--input=FILE`, `@FILE`, `FILE,FILE` and `csv:FILE`.
const VALUE_SEPARATORS: &[u8] = b"=@,:";
/// The words that are followed by a new working directory, as in `cd data` and `make -C data`.
const CHANGES_DIRECTORY: [&[u8]; 2] = [b"cd", b"-C"];
/// How deeply shell commands and response files may nest. The limit also ends a response file that names itself.
const MAX_NESTING: usize = 4;
const MAX_RESPONSE_FILE_SIZE: u64 = 1 << 20;

type Word = Vec<u8>;

/// Returns whether `is_wanted` accepts any path that these arguments may name.
pub fn name_file(
    arguments: &[OsString],
    working_directory: &Path,
    is_wanted: impl Fn(&Path) -> bool,
) -> bool {
    let mut found = Words {
        words: BTreeSet::new(),
        directories: BTreeSet::from([working_directory.to_owned()]),
        working_directory,
    };
    found.add(arguments.iter().map(|argument| argument.as_bytes().to_vec()).collect(), 0);
    for word in &found.words {
        for path in paths_in(word) {
            if found.directories.iter().any(|directory| is_wanted(&directory.join(path))) {
                return true;
            }
        }
    }
    false
}

/// The arguments, together with the words of the shell commands and response files among them.
struct Words<'a> {
    words: BTreeSet<Word>,
    /// The folders that a relative path may start from.
    directories: BTreeSet<PathBuf>,
    working_directory: &'a Path,
}

impl Words<'_> {
    fn add(&mut self, command: Vec<Word>, nesting: usize) {
        for pair in command.windows(2) {
            if CHANGES_DIRECTORY.contains(&pair[0].as_slice()) {
                self.directories.insert(self.working_directory.join(as_path(&pair[1])));
            }
        }
        for word in command {
            let is_new = self.words.insert(word.clone());
            if !is_new || nesting == MAX_NESTING {
                continue;
            }
            if let Some(contents) = self.read_response_file(&word) {
                self.add(shell_words(&contents), nesting + 1);
            }
            self.add(shell_words(&word), nesting + 1);
        }
    }

    /// Reads FILE if the word is `@FILE`, which is how compilers and linkers take more arguments from a file.
    fn read_response_file(&self, word: &[u8]) -> Option<Vec<u8>> {
        let path = self.working_directory.join(as_path(word.strip_prefix(b"@")?));
        // Reading from a pipe would take the data away from the program.
        if !path.is_file() {
            return None;
        }
        let mut contents = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(MAX_RESPONSE_FILE_SIZE).read_to_end(&mut contents))
            .ok_or_log(format_args!("read the response file {}", path.display()))?;
        Some(contents)
    }
}

/// Splits `text` into words as a shell would, and removes one level of quoting. Nothing is expanded.
///
/// `shlex` does not fit here: it does not split at operators, as in `wc <in.txt`, and it rejects an unclosed quote.
fn shell_words(text: &[u8]) -> Vec<Word> {
    let mut words = Vec::new();
    let mut word = Word::new();
    let mut open_quote = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match (open_quote, byte) {
            (None, b'\'' | b'"') => open_quote = Some(byte),
            (Some(quote), _) if byte == quote => open_quote = None,
            (None | Some(b'"'), b'\\') => word.extend(bytes.next()),
            (None, _) if SHELL_SEPARATORS.contains(&byte) => words.push(std::mem::take(&mut word)),
            _ => word.push(byte),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

/// Returns the word itself, and each part of it that may be a path.
fn paths_in(word: &[u8]) -> Vec<&Path> {
    let mut parts = vec![word];
    parts.extend(word.split(|byte| VALUE_SEPARATORS.contains(byte)));
    // A path may itself contain a separator, as in `--input=12:30.log`.
    for (index, byte) in word.iter().enumerate() {
        if VALUE_SEPARATORS.contains(byte) {
            parts.push(&word[index + 1..]);
        }
    }
    // In `-xvfin.txt`, any letter may be the short option that takes the rest of the word as its value.
    if let Some(options) = word.strip_prefix(b"-") {
        let letters = options.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        parts.extend((1..=letters).map(|start| &options[start..]));
    }
    parts.retain(|part| (1..libc::PATH_MAX as usize).contains(&part.len()));
    parts.into_iter().map(as_path).collect()
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(arguments: &[&str], folder: &Path, file: &str) -> bool {
        let arguments = Vec::from_iter(arguments.iter().map(OsString::from));
        name_file(&arguments, folder, |path| path == folder.join(file))
    }

    #[test]
    fn a_path_is_found_however_it_is_embedded() {
        let folder = tempfile::tempdir().unwrap();
        for (arguments, file) in [
            (&["in.txt"][..], "in.txt"),
            (&["-fin.txt"], "in.txt"),
            (&["-xvfin.txt"], "in.txt"),
            (&["-f../my in.txt"], "../my in.txt"),
            (&["@in.txt"], "in.txt"),
            (&["--data=@my in.txt"], "my in.txt"),
            (&["--input=12:30.log"], "12:30.log"),
            (&["--inputs=a.txt,my in.txt,b.txt"], "my in.txt"),
            (&["-c", "cat 'my in.txt'"], "my in.txt"),
            (&["-c", r#"wc <"in (1).txt"|sort"#], "in (1).txt"),
            (&["-c", r"cat my\ in.txt"], "my in.txt"),
            (&["-c", "grep -f'my in.txt' log"], "my in.txt"),
            (&["-c", r#"echo "$(sh -c 'cat \"my in.txt\"')""#], "my in.txt"),
            (&["-c", "# It's a comment.\ncat in.txt"], "in.txt"),
            (&["-c", "open('my in.txt','r')"], "my in.txt"),
            (&["-c", "cd 'my data' && cat in.txt"], "my data/in.txt"),
            (&["-C", "data", "-f", "in.txt"], "data/in.txt"),
        ] {
            assert!(names(arguments, folder.path(), file), "{arguments:?}");
        }
    }

    #[test]
    fn a_longer_name_or_another_folder_is_another_file() {
        let folder = tempfile::tempdir().unwrap();
        for argument in
            ["main.txt", "in.txt.gz", "--min.txt", "data/in.txt", "-fdata/in.txt", "cat 'main.txt'"]
        {
            assert!(!names(&[argument], folder.path(), "in.txt"), "{argument}");
        }
    }

    #[test]
    fn response_files_are_read_even_if_they_name_each_other() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("outer"), "-O2\n@inner\n").unwrap();
        std::fs::write(folder.path().join("inner"), "@outer 'my in.txt'\n").unwrap();
        assert!(names(&["@outer"], folder.path(), "my in.txt"));
        assert!(!names(&["@outer"], folder.path(), "other.txt"));
    }
}
