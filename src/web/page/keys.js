// The keys that work everywhere on the page. Each control declares its shortcut in a `data-key` attribute.

/** @param {() => HTMLElement | undefined} mainFocus returns the element of the view that has the focus by default */
export function handleKeys(mainFocus) {
  // An open menu or help takes Esc before anything below it does.
  /** @param {KeyboardEvent} event */
  function closePopover(event) {
    const popover = document.querySelector(":popover-open");
    if (event.key !== "Escape" || !(popover instanceof HTMLElement)) return;
    event.preventDefault();
    event.stopPropagation();
    popover.hidePopover();
  }
  addEventListener("keydown", closePopover, { capture: true });

  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    const isTyping =
      event.target instanceof Element && event.target.matches("input:not([type=checkbox]), select");
    const isSearching = event.target instanceof HTMLInputElement && event.target.type === "search";
    if ((isTyping && event.key === "Escape") || (isSearching && ["ArrowDown", "Enter"].includes(event.key))) {
      event.preventDefault();
      const searched =
        isSearching && document.activeElement?.closest(".card")?.querySelector(".flame, .list");
      (searched instanceof HTMLElement ? searched : mainFocus())?.focus();
    }
    const control = isTyping ? null : document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
    if (control instanceof HTMLElement) {
      event.preventDefault();
      if (control.matches("[type=search]")) control.focus();
      else control.click();
    }
  });
}
