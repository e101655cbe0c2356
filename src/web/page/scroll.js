// Remembers how far each list was scrolled in each entry of the browser's history, for Back and Forward.

const SCROLLERS = "main :is(.list, .flame, .details)";

/** @type {Map<number, Map<string, number[]>>} for each entry, the position of each element by its ID */
const positions = new Map();
/** @type {number | undefined} */
let shownEntry;

/**
 * Notes the positions of the entry that the page still shows. Returns a function to call once the page shows the current
 * entry, which scrolls to its positions.
 */
export function leaveEntry() {
  if (history.state === null) history.replaceState(Math.random(), "");
  const [left, entered] = [shownEntry, history.state];
  shownEntry = entered;
  if (left === undefined || left === entered) return () => {};
  const scrollers = [...document.querySelectorAll(SCROLLERS)];
  positions.set(
    left,
    new Map(scrollers.map(({ id, scrollLeft, scrollTop }) => [id, [scrollLeft, scrollTop]])),
  );
  return () => {
    // The lists scroll to their selection when they are first laid out. Observers are called in the order of their creation.
    const observer = new ResizeObserver(() => {
      observer.disconnect();
      positions.get(entered)?.forEach(([x, y], id) => document.getElementById(id)?.scrollTo(x, y));
    });
    observer.observe(document.body);
  };
}
