// Keeps the focus where the user was, when the element that had it goes away.

/** @type {{element: HTMLElement, around: HTMLElement | null} | null} */
let last = null;
/** The link in a list by which the user last left the first screen. */
let leftBy = "";
let usesKeys = false;

addEventListener("focusin", ({ target }) => {
  if (target instanceof HTMLElement) last = { element: target, around: target.closest(".scroller") ?? target.closest("form")?.querySelector("textarea") ?? null };
});
addEventListener("click", ({ target }) => {
  leftBy = (target instanceof Element && target.closest(".list a, .origin")?.getAttribute("href")) || leftBy;
});
addEventListener("keydown", () => (usesKeys = true), { capture: true });
addEventListener("pointerdown", () => (usesKeys = false), { capture: true });

/** @param {Element | null | undefined} element */
export const isUsable = (element) => Boolean(element?.getClientRects().length && !element.matches(":disabled") && getComputedStyle(element).visibility === "visible");

/** @param {string} selector */
export const usable = (selector) => /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]).filter(isUsable);

/** It never picks a button, which the next key would press. */
export function keepFocus() {
  if (!last || isUsable(last.element) || ![document.body, last.element, null].includes(/** @type {HTMLElement} */ (document.activeElement))) return;
  const { element, around } = last;
  const link = (/** @type {string | null} */ href) => (href ? usable(`.list a[href="${CSS.escape(href)}"]`)[0] : null);
  const twin = element.matches("textarea, [type=search]") ? usable(element.matches("textarea") ? ".composer textarea" : "[type=search]")[0] : link(element.getAttribute("href"));
  const choices = [document.querySelector(".home") && !isUsable(around) && !element.matches("[type=search]") ? link(leftBy) : null, twin, around, usable("main h1")[0]];
  // On a touch screen a text field would bring up the keyboard.
  const next = choices.find((choice) => isUsable(choice) && (usesKeys || !choice?.matches("textarea, input")));
  last = null;
  next?.focus({ preventScroll: true });
}
