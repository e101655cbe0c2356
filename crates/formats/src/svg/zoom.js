// Zoom and search in the exported flame graph. In the document, each frame comes before the frames that it calls.
"use strict";

(() => {
  const [MIN_LABELLED_PIXELS, CHARACTER_WIDTH] = [18, 6.5];

  /** @param {string} id */
  const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
  const picture = document.documentElement;
  const search = /** @type {HTMLInputElement} */ (byId("search"));
  const summary = byId("details").textContent;
  const whole = { start: 0, total: Number(picture.dataset.total), y: 0 };
  const frames = Array.from(byId("frames").children, (element) => ({
    element,
    start: Number(element.getAttribute("data-start")),
    total: Number(element.getAttribute("data-total")),
    before: Number(element.getAttribute("data-before")),
    after: Number(element.getAttribute("data-after")),
    y: Number(element.getAttribute("y")),
    name: element.querySelector("text")?.textContent ?? "",
  }));
  const roots = frames.filter(({ y }) => y === frames[0].y);
  const isComparison = roots.some(({ element }) => element.hasAttribute("data-before"));
  let shown = whole;

  /** @param {typeof whole} to */
  function zoom(to) {
    shown = to;
    for (const { element, start, total, y, name } of frames) {
      const left = Math.max(start - to.start, 0) / to.total;
      const width = Math.min(start + total - to.start, to.total) / to.total - left;
      element.classList.toggle("hidden", width <= 0);
      element.classList.toggle("above", y < to.y);
      element.classList.toggle("narrow", width * innerWidth < MIN_LABELLED_PIXELS);
      element.classList.toggle("tight", width * innerWidth < name.length * CHARACTER_WIDTH);
      element.setAttribute("x", `${left * 100}%`);
      element.setAttribute("width", `${Math.max(width, 0) * 100}%`);
    }
  }

  /**
   * Text that is not a valid regular expression, such as `operator(`, is searched for literally.
   * @param {string} text
   * @returns {(name: string) => boolean}
   */
  function matcher(text) {
    try {
      const pattern = new RegExp(text, "i");
      return (name) => pattern.test(name);
    } catch {
      return (name) => name.includes(text);
    }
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
      const all = cost === "total" ? whole.total : sum(roots, cost);
      return `${((sum(matched, cost) * 100) / Math.max(all, 1)).toFixed(1)}%`;
    }
    return isComparison ? `${share("before")} of the cost before, ${share("after")} after` : share("total");
  }

  function highlight() {
    const matches = matcher(search.value);
    const matched = [];
    let end = 0;
    for (const frame of frames) {
      const isMatch = search.value !== "" && matches(frame.name);
      frame.element.classList.toggle("match", isMatch);
      // A frame inside one that matched is already counted.
      if (isMatch && frame.start >= end) {
        matched.push(frame);
        end = frame.start + frame.total;
      }
    }
    byId("matched").textContent = search.value && `Matched: ${describeMatches(matched)}`;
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
