// What is profiled. `scripts/benchmark` puts the programs in the working folder.

const PYTHON = `
import collections, json, random, re, sys
random.seed(1)
rows = [{"id": i, "tags": [str(random.random()) for _ in range(5)]} for i in range(40000)]
for _ in range(int(sys.argv[1])):
    text = json.dumps(rows)
    collections.Counter(re.findall(r"\\w+", text)).most_common(5)
    sorted(json.loads(text), key=lambda row: row["tags"][2])`;

/** @param {number} times @param {number} [threads] */
export const ripgrep = (times, threads = 1) => [
  "./rg",
  `-j${threads}`,
  "--count",
  "--ignore-case",
  "\\w+_\\w+\\(.*\\d{3}",
  ...Array(times).fill("tree"),
];
/**
 * A search for a plain word, which spends about half of its time opening and reading the files.
 * @param {number} times
 * @param {number} [threads]
 */
export const ripgrepLiteral = (times, threads = 1) => [
  "./rg",
  `-j${threads}`,
  "--count",
  "unsafe",
  ...Array(times).fill("tree"),
];
/** @param {number} times */
export const cpython = (times) => ["python/bin/python3", "-c", PYTHON, `${times}`];
/**
 * A large binary: callsite itself, with fat LTO and full debug information. It exports the page of a profile.
 * @param {number} times
 */
export const large = (times) => [
  "sh",
  "-c",
  `for _ in $(seq ${times}); do ./large-program export -i large.input --format html -o large.html; done`,
];

/** @param {string[]} command */
export const endless = (command) => ["sh", "-c", 'while :; do "$@"; done', "-", ...command];

/**
 * C++ that runs each of so many functions, with code of the standard library inlined into all.
 * @param {number} units
 * @returns {Record<string, string>} by file name
 */
export function generated(units) {
  const numbers = Array.from({ length: units }, (_, number) => number);
  const unit = (/** @type {number} */ number) => `#include <algorithm>
#include <map>
#include <string>
#include <vector>
struct Key${number} { long value; bool operator<(Key${number} other) const { return value < other.value; } };
long unit${number}(long rounds) {
  std::map<Key${number}, std::vector<std::string>> table;
  for (long i = 0; i < rounds; i++) {
    auto &words = table[{i * 7919 % 4001}];
    words.push_back(std::to_string(i));
    std::sort(words.begin(), words.end());
    if (words.size() > 8) words.clear();
  }
  return table.size();
}`;
  const main = `${numbers.map((number) => `long unit${number}(long);`).join("")}
int main() { return ${numbers.map((number) => `unit${number}(${Math.round(6e6 / units)})`).join(" + ")} == 0; }`;
  return Object.fromEntries([
    ["main.cpp", main],
    ...numbers.map((number) => [`unit${number}.cpp`, unit(number)]),
  ]);
}
