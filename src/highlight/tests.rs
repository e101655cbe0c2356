//! Each test gives source with its tokens marked as `token‹text›`. The lexer gets the source without the marks.

use super::{Highlighter, Token, expand_tabs, tab_expander};
use callsite_profile::testing::seeded;
use proptest::prelude::*;
use regex::Regex;

#[track_caller]
fn assert_tokens(path: &str, marked_lines: &[&str]) {
    let marks = Regex::new("(comment|string|constant|keyword|type|declared)‹|›").unwrap();
    let mut highlighter = Highlighter::for_file(path).unwrap();
    for expected in marked_lines {
        let source = marks.replace_all(expected, "");
        let pieces = highlighter.line(&source).into_iter().map(|(token, text)| match token {
            Token::Plain => text.to_owned(),
            _ => format!("{}‹{text}›", format!("{token:?}").to_lowercase()),
        });
        assert_eq!(String::from_iter(pieces), *expected);
    }
}

#[test]
fn rust_lifetimes_differ_from_characters() {
    assert_tokens(
        "lib.rs",
        &[
            "keyword‹fn› declared‹first›<type‹'a›, type‹'b›>(text: &type‹'a› type‹str›) -> &type‹'static› T {",
            r#"type‹'outer›: keyword‹for› c keyword‹in› [string‹'a'›, string‹'\''›, string‹'"'›, string‹'é'›] {"#,
            r"f(string‹b'\\'›, string‹' '›, r#type); keyword‹break› type‹'outer›;",
        ],
    );
}

#[test]
fn rust_strings_span_lines_and_raw_strings_have_no_escapes() {
    assert_tokens(
        "lib.rs",
        &[
            r#"f(string‹"one \" // two›"#,
            r#"string‹three"›, string‹r"\"›, string‹c"x"›);"#,
            r###"g(string‹br##"a "# b›"###,
            "",
            r###"string‹/* c "##›, other);"###,
        ],
    );
}

#[test]
fn block_comments_nest_only_in_rust() {
    assert_tokens("a.rs", &["a comment‹/* b /* \"c›", "comment‹*/ d */› e comment‹// f \\›", "g"]);
    assert_tokens(
        "a.c",
        &["a comment‹/*/ b /* \"c›", "comment‹*/› d */ e comment‹// f \\›", "comment‹g›", "h"],
    );
    assert_tokens("a.go", &["a comment‹/* b /*›", "comment‹*/› c"]);
    assert_tokens("a.py", &["a // b /* c comment‹# d›", "e"]);
}

#[test]
fn a_number_ends_before_a_range_a_method_or_an_operator() {
    assert_tokens(
        "a.rs",
        &["constant‹0›..constant‹1_000usize›+constant‹2›.max(constant‹1.5e-3›, constant‹0xfe›-x1)"],
    );
    assert_tokens("a.cc", &["constant‹1'000'000›+constant‹1.f›*constant‹0x1p-3›-string‹'0'›"]);
}

#[test]
fn c_has_directives_and_strings_that_end_with_their_line() {
    assert_tokens(
        "a.c",
        &[
            "keyword‹#  include› string‹<sys/*.h>›",
            "keyword‹#error› donstring‹'t›",
            "keyword‹static› type‹int› *declared‹parse›(keyword‹struct› node *new) {",
            r#"  puts(string‹"one \›"#,
            r#"string‹two"›); keyword‹return› a < b ? constant‹NULL› : f(string‹L'x'›);"#,
            "total += step(i);",
        ],
    );
}

#[test]
fn a_cpp_raw_string_ends_at_its_own_tag() {
    assert_tokens(
        "/usr/include/c++/14/vector",
        &[
            "keyword‹template› <keyword‹class› T> keyword‹struct› declared‹Grid› : Base {",
            r#"  keyword‹auto› s = string‹u8R"sql(a )" \›"#,
            r#"string‹b)sql"›; keyword‹new› T;"#,
        ],
    );
}

#[test]
fn go_has_raw_strings_and_methods() {
    assert_tokens(
        "main.go",
        &[
            "keyword‹func› (t *Tree) declared‹Walk›(depth type‹int›) Node {",
            r#"s := string‹`a " \›"#,
            r#"string‹// b\`› + f(string‹'"'›, constant‹nil›)"#,
        ],
    );
}

#[test]
fn python_has_prefixes_and_triple_quotes() {
    assert_tokens(
        "a.py",
        &[
            "keyword‹def› declared‹run›(n: type‹int› = constant‹None›):",
            r#"string‹"""One " # two›"#,
            r#"string‹three ''' """› + string‹''› + string‹Rb'\''› + string‹f"{n}"› keyword‹or›string‹"x"›"#,
        ],
    );
}

#[test]
fn a_skipped_line_still_opens_a_string() {
    let mut highlighter = Highlighter::for_file("a.py").unwrap();
    highlighter.skip("text = '''");
    assert_eq!(highlighter.line("for"), [(Token::String, "for")]);
}

#[test]
fn other_languages_are_not_highlighted() {
    assert!(Highlighter::for_file("memcpy.S").is_none());
}

#[test]
fn a_tab_reaches_the_next_stop() {
    assert_eq!(expand_tabs("\tab\tc\t"), "    ab  c");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_pieces_of_any_line_add_up_to_it(lines in prop::collection::vec(r#"[rRbe01é"'`#/*\\()<>. +]{0,16}"#, 1..5)) {
        for path in ["a.rs", "a.c", "a.cpp", "a.go", "a.py"] {
            let mut highlighter = Highlighter::for_file(path).unwrap();
            for line in &lines {
                let pieces = highlighter.line(line).into_iter().map(|(_, text)| text);
                prop_assert_eq!(&String::from_iter(pieces), line);
            }
        }
    }
}

#[test]
fn a_tab_is_wider_among_lines_that_start_with_spaces() {
    assert_eq!(tab_expander(["      while (x)", "\t{"].into_iter())("\t{"), "        {");
    assert_eq!(tab_expander([" * A comment.", "\t{"].into_iter())("\t{"), "    {");
}
