//! Finding a function's qualified name from the indentation of its source. Code objects have that name only from 3.11 on.

/// The statements that indent a block without starting a scope.
const BLOCKS: [&str; 11] =
    ["if", "elif", "else", "for", "while", "with", "try", "except", "finally", "match", "case"];

/// Gives the name that `__qualname__` has. `first_line` is that of the `def`, or of its first decorator.
pub fn qualified_name(name: &str, first_line: u32, source: &str) -> String {
    let indentation = |line: &str| line.len() - line.trim_start().len();
    let mut lines = lines_outside_strings(source.lines().take(first_line as usize));
    let (mut depth, mut qualified) = (lines.pop().map_or(0, indentation), name.to_owned());
    for line in lines.into_iter().rev() {
        if indentation(line) >= depth {
            continue;
        }
        let statement = line.trim_start().trim_start_matches("async ");
        let mut words = statement.split(|character: char| !character.is_alphanumeric() && character != '_');
        match (words.next(), words.find(|word| !word.is_empty())) {
            (Some("class"), Some(class)) => qualified = format!("{class}.{qualified}"),
            (Some("def"), Some(function)) => qualified = format!("{function}.<locals>.{qualified}"),
            (Some(keyword), _) if BLOCKS.contains(&keyword) => {}
            // This is a comment, or part of a long statement.
            _ => continue,
        }
        depth = indentation(line);
    }
    qualified
}

/// Leaves out the lines that start inside a triple-quoted string.
fn lines_outside_strings<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let (mut outside, mut open_quotes) = (Vec::new(), None);
    for line in lines {
        outside.extend(open_quotes.is_none().then_some(line));
        let mut rest = line;
        while let Some(character) = rest.chars().next().filter(|first| *first != '#' || open_quotes.is_some())
        {
            let quotes = ["\"\"\"", "'''"].into_iter().find(|quotes| rest.starts_with(quotes));
            if quotes.is_some() && open_quotes.is_none_or(|open| Some(open) == quotes) {
                open_quotes = open_quotes.xor(quotes);
            }
            rest = &rest[quotes.map_or(character.len_utf8(), str::len)..];
        }
    }
    outside
}

#[test]
fn classes_and_functions_are_scopes_and_other_blocks_are_not() {
    let source = "def other(): pass\nif True:\n  class Reader(Base):\n# note\n    async def next(\n      self\n    ):\n      \
                  @cache\n      def step(): pass\n";
    assert_eq!(qualified_name("next", 5, source), "Reader.next");
    assert_eq!(qualified_name("step", 8, source), "Reader.next.<locals>.step");
    let with_query =
        "class Store:\n  QUERY = ''' # it's\nwith rows as (select 1)\n'''\n  def size(self): pass\n";
    assert_eq!(qualified_name("size", 5, with_query), "Store.size");
    assert_eq!(qualified_name("<module>", 1, source), "<module>");
}
