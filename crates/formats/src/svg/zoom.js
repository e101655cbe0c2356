// Zoom and search in the exported flame graph. In the document, each frame comes before the frames that it calls.
"use strict";

(() => {
  // These are the constants of `labels.rs`, which fits the labels of the picture before this script runs.
  const [CHARACTER_WIDTH, PADDING, MIN_SPLIT_CHARACTERS, MIN_CHARACTERS] = [6.5, 6, 8, 3];
  /** Stepping to a match zooms in on it if it has less than this share of the width. */
  const MIN_MATCH_WIDTH = 0.02;

  /** @param {string} id */
  const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
  const picture = document.documentElement;
  const search = /** @type {HTMLInputElement} */ (byId("search"));
  const regex = /** @type {HTMLInputElement} */ (byId("regex"));
  const summary = byId("details").textContent;
  const whole = { start: 0, total: Number(picture.dataset.total), y: 0 };
  const frames = Array.from(byId("frames").children, (element) => ({
    element,
    start: Number(element.getAttribute("data-start")),
    total: Number(element.getAttribute("data-total")),
    before: Number(element.getAttribute("data-before")),
    after: Number(element.getAttribute("data-after")),
    y: Number(element.getAttribute("y")),
    name: element.getAttribute("data-name") ?? "",
    lengths: (element.getAttribute("data-lengths") ?? "").split(" ").map(Number),
  }));
  const roots = frames.filter(({ y }) => y === frames[0].y);
  const isComparison = roots.some(({ element }) => element.hasAttribute("data-before"));
  const hasKernel = frames.some(({ element }) => element.classList.contains("kernel"));
  /** The cost of the frames that are too narrow to be in the picture. */
  const omitted = Number(picture.dataset.omitted);
  let shown = whole;
  /** @type {typeof frames} the matches of the search, the costliest first */
  let matched = [];
  /** @type {typeof frames} those that are not inside another match, whose costs add up */
  let outermost = [];
  let current = -1;

  /**
   * Returns the longest form of a frame's name that fits into some pixels.
   * @param {typeof frames[0]} frame
   * @param {number} pixels
   */
  function fitLabel({ name, lengths }, pixels) {
    const [characters, room] = [[...name], Math.floor((pixels - PADDING) / CHARACTER_WIDTH)];
    const length = [characters.length, ...lengths].find((each) => each <= room);
    if (length !== undefined) return characters.slice(characters.length - length).join("");
    if (room < MIN_CHARACTERS) return "";
    const [shortest, kept] = [characters.slice(-lengths[1]), room - 1];
    const atEnd = kept < MIN_SPLIT_CHARACTERS ? 0 : Math.floor(kept / 2);
    return [...shortest.slice(0, kept - atEnd), "…", ...shortest.slice(shortest.length - atEnd)].join("");
  }

  /** @param {typeof whole} to */
  function zoom(to) {
    shown = to;
    const pixels = picture.getBoundingClientRect().width;
    for (const frame of frames) {
      const { element, start, total, y } = frame;
      const left = Math.max(start - to.start, 0) / to.total;
      const width = Math.min(start + total - to.start, to.total) / to.total - left;
      element.classList.toggle("hidden", width <= 0);
      element.classList.toggle("above", y < to.y);
      /** @type {Element} */ (element.lastElementChild).textContent = fitLabel(frame, width * pixels);
      element.setAttribute("x", `${left * 100}%`);
      element.setAttribute("width", `${Math.max(width, 0) * 100}%`);
    }
    describeSearch();
  }

  /**
   * Returns undefined if the text is not a valid regular expression, and should be one.
   * @returns {((name: string) => boolean) | undefined}
   */
  function matcher() {
    const text = search.value.toLowerCase();
    if (!regex.checked) return (name) => name.toLowerCase().includes(text);
    try {
      const pattern = new RegExp(search.value, "i");
      return (name) => pattern.test(name);
    } catch {
      return undefined;
    }
  }

  /** @param {typeof whole} frame */
  const isInZoom = ({ start, total }) => start < shown.start + shown.total && start + total > shown.start;

  /** @param {number} part @param {number} all */
  function percent(part, all) {
    const share = (part * 100) / Math.max(all, 1);
    return part > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
  }

  /**
   * Formats the share of the frames that a search matched. A comparison has one for each profile, because a share of
   * the width would mix the two.
   * @param {typeof frames} matched
   */
  function describeMatches(matched) {
    /** @param {typeof frames} some @param {"total" | "before" | "after"} cost */
    const sum = (some, cost) => some.reduce((sum, frame) => sum + frame[cost], 0);
    /** @param {"total" | "before" | "after"} cost */
    function share(cost) {
      const all = cost === "total" ? Number(picture.dataset.whole) : sum(roots, cost);
      return percent(sum(matched, cost), all);
    }
    return isComparison ? `${share("before")} of the cost before, ${share("after")} after` : share("total");
  }

  function describeSearch() {
    const outside = matched.filter((frame) => !isInZoom(frame)).length;
    const notes = [
      matched.length > 0 && (current < 0 ? `${matched.length} found` : `${current + 1} of ${matched.length}`),
      outside > 0 && `${outside} outside the zoom`,
      omitted > 0 &&
        `${percent(omitted, isComparison ? whole.total : Number(picture.dataset.whole))} is in frames too narrow to search`,
      hasKernel && "the kernel's folded frames are not searched",
    ];
    const result = matcher()
      ? `Matched: ${omitted > 0 ? "at least " : ""}${describeMatches(outermost)}`
      : "Not a valid regular expression";
    byId("matched").textContent = search.value && result;
    byId("match-note").textContent = search.value && notes.filter(Boolean).join(", ");
  }

  function highlight() {
    const matches = matcher();
    [matched, outermost, current] = [[], [], -1];
    let end = 0;
    for (const frame of frames) {
      const isMatch = search.value !== "" && Boolean(matches?.(frame.name));
      frame.element.classList.toggle("match", isMatch);
      frame.element.classList.remove("current");
      if (isMatch) matched.push(frame);
      if (isMatch && frame.start >= end) {
        outermost.push(frame);
        end = frame.start + frame.total;
      }
    }
    matched.sort((first, second) => second.total - first.total);
    describeSearch();
  }

  /** @param {number} step 1 for the next match, or -1 for the previous one */
  function stepThroughMatches(step) {
    if (matched.length === 0) return;
    matched[current]?.element.classList.remove("current");
    current = (Math.max(current, step > 0 ? -1 : 0) + step + matched.length) % matched.length;
    const frame = matched[current];
    frame.element.classList.add("current");
    const isWideEnough = (/** @type {typeof whole} */ within) =>
      frame.total >= within.total * MIN_MATCH_WIDTH;
    zoom([...(isInZoom(frame) ? [shown] : []), whole].find(isWideEnough) ?? frame);
    scrollTo(0, frame.y - innerHeight * 0.6);
  }

  for (const frame of frames) {
    frame.element.addEventListener("click", () => zoom(frame));
    frame.element.addEventListener("mouseenter", () => {
      byId("details").textContent = frame.element.querySelector("title")?.textContent ?? "";
    });
  }
  byId("frames").addEventListener("mouseleave", () => (byId("details").textContent = summary));
  byId("reset").addEventListener("click", () => zoom(whole));
  search.addEventListener("input", highlight);
  regex.addEventListener("change", highlight);
  search.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && stepThroughMatches(event.shiftKey ? -1 : 1),
  );
  addEventListener("scroll", () => byId("header").setAttribute("transform", `translate(0 ${scrollY})`));
  addEventListener("resize", () => zoom(shown));
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      zoom(whole);
    } else if (event.key === "/" && event.target !== search) {
      event.preventDefault();
      search.focus();
    }
  });
  byId("controls").classList.remove("hidden");
  picture.setAttribute("width", "100%");
  zoom(whole);
})();
