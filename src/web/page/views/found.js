// Marks a search's text in a drawn item. A highlight needs no element, so the text may span several.

/** A line of Markdown, about as it is drawn. @param {string} text */
export const withoutMarks = (text) => text.replace(/\]\([^)\s]*\)|\*+|`+|~~|(?<![\p{L}\p{N}])_+|_+(?![\p{L}\p{N}])|\[(?=[^\]]*(\]\(|$))/gu, "");

/** @param {string} text */
function patternOf(text) {
  const forms = [text, withoutMarks(text), text.normalize("NFC"), text.normalize("NFD")].filter((form) => form.trim());
  return new RegExp(forms.map((form) => form.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+")).join("|") || "(?!)", "giu");
}

/** @param {string} text @param {string} within */
export const countOf = (text, within) => within.match(patternOf(text))?.length ?? 0;

const MOST_MARKS = 2_000;

/** @param {Element} element @param {string} text @returns {Range[]} */
export function mark(element, text) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  /** @type {{node: Node, start: number}[]} */
  const nodes = [];
  let all = "";
  for (let node; (node = walker.nextNode()); all += node.nodeValue) nodes.push({ node, start: all.length });
  /** @type {Range[]} */
  const ranges = [];
  let at = 0;
  for (const { index, 0: found } of all.matchAll(patternOf(text))) {
    const [range, end] = [new Range(), index + found.length];
    while (nodes[at + 1]?.start <= index) at += 1;
    range.setStart(nodes[at].node, index - nodes[at].start);
    while (nodes[at + 1]?.start < end) at += 1;
    range.setEnd(nodes[at].node, end - nodes[at].start);
    if (ranges.push(range) === MOST_MARKS) break;
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
  return ranges;
}

/** Brings it to the middle of the screen, also within code that scrolls sideways. @param {Element} box @param {Range} range */
export function reveal(box, range) {
  const wide = range.startContainer.parentElement?.closest("pre, .wide");
  if (wide) wide.scrollLeft += Math.max(0, range.getBoundingClientRect().right - wide.getBoundingClientRect().right + 32);
  box.scrollTop += range.getBoundingClientRect().top - box.getBoundingClientRect().top - box.clientHeight / 2;
  if (!CSS.highlights) getSelection()?.setBaseAndExtent(range.startContainer, range.startOffset, range.endContainer, range.endOffset);
}
