// Where a prompt is written, with the session's mode and model beside it.

import { draftOf, keepDraft, keepPhotos, photosOf } from "../drafts.js";
import { imageBlock } from "../photos.js";
import { attempt, link, may } from "../state.js";
import { Component, createRef, h } from "../vendor/preact/preact.mjs";
import { Guard, Icon } from "./parts.js";
import { Settings } from "./settings.js";

/** @import {RefObject} from "../vendor/preact/preact.mjs" */
/** @import {Json} from "../link.js" */
/** @import {Session} from "../session.js" */

const MOST_PHOTOS = 4;
/** Safari ends a composition before the Enter that confirms it, which then has only this code to show for it. */
const IME_KEY = 229;

/** @extends {Component<{session: Session, onSend: () => void}>} */
export class Composer extends Component {
  #draft = draftOf(this.props.session.id);
  #photos = photosOf(this.props.session.id);
  #photosBeingRead = 0;
  /** @type {RefObject<HTMLInputElement | null>} */
  #picker = createRef();

  get #canSend() {
    return Boolean(this.#draft.trim() || this.#photos.length) && !this.#photosBeingRead;
  }

  /** @param {string} draft */
  #edit(draft) {
    keepDraft(this.props.session.id, (this.#draft = draft));
    this.forceUpdate();
  }

  /** @param {Json[]} photos */
  #setPhotos(photos) {
    keepPhotos(this.props.session.id, (this.#photos = photos));
    this.forceUpdate();
  }

  /** @param {File[]} files */
  async #attach(files) {
    this.#photosBeingRead += 1;
    this.forceUpdate();
    await attempt(async () => {
      if (this.props.session.info?.takesImages === false) throw new Error("This agent does not take pictures.");
      for (const file of files) {
        const photo = await imageBlock(file);
        if (this.#photos.length >= MOST_PHOTOS) throw new Error(`A prompt can have ${MOST_PHOTOS} photos.`);
        this.#setPhotos([...this.#photos, photo]);
      }
    });
    this.#photosBeingRead -= 1;
    this.forceUpdate();
  }

  /** Text that is copied from a document may come with a picture of itself. @param {Event} event @param {DataTransfer | null} data */
  #take(event, data) {
    if (!data?.files.length || (event.type === "paste" && data.types.includes("text/plain"))) return;
    event.preventDefault();
    this.#attach([...data.files]);
  }

  /** @param {Event} event @param {boolean} steers */
  #send(event, steers) {
    event.preventDefault();
    if (!this.#canSend) return;
    const content = { text: this.#draft.trim() && this.#draft, attachments: this.#photos, steers };
    // The draft goes first, since the storage may not have room for its photos twice.
    this.#setPhotos([]);
    this.#edit("");
    this.props.session.prompt(content);
    this.props.onSend();
  }

  /** On a touch screen Enter makes a new line. @param {KeyboardEvent} event */
  #key(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === IME_KEY) return;
    if (event.ctrlKey || event.metaKey) this.#send(event, this.props.session.isBusy);
    else if (!matchMedia("(pointer: coarse)").matches) this.#send(event, false);
  }

  #thumbnails() {
    const thumbnail = (/** @type {Json} */ photo, /** @type {number} */ index) => {
      const remove = { type: /** @type {const} */ ("button"), class: "round", "aria-label": `Remove photo ${index + 1}`, onClick: () => this.#setPhotos(this.#photos.toSpliced(index, 1)) };
      return h("li", null, h("img", { src: `data:${photo.mimeType};base64,${photo.data}`, alt: `Photo ${index + 1}` }), h("button", remove, h(Icon, { name: "cross" })));
    };
    return this.#photos.length > 0 && h("ul", { class: "photos" }, this.#photos.map(thumbnail));
  }

  #attachButton() {
    const onChange = (/** @type {Event} */ event) => {
      const input = /** @type {HTMLInputElement} */ (event.currentTarget);
      this.#attach([...(input.files ?? [])]);
      input.value = "";
    };
    const button = { type: /** @type {const} */ ("button"), class: "round", "aria-label": "Attach a photo", title: "Attach a photo", onClick: () => this.#picker.current?.click() };
    return [
      h("input", { ref: this.#picker, type: "file", accept: "image/*", multiple: true, hidden: true, onChange }),
      h("button", button, h(Icon, { name: this.#photosBeingRead ? "busy" : "photo" })),
    ];
  }

  render() {
    const { session } = this.props;
    if (!link.identity) return null;
    if (!may("control")) {
      return h("p", { class: "aside" }, may("approve") ? "This link lets you watch and answer questions." : "This link lets you watch.");
    }
    if (session.info?.canGoOn === false) return h("p", { class: "aside" }, session.info.remedy ?? "Another process has this session, so it can only be read here.");
    const text = h("textarea", {
      "aria-label": "Prompt",
      placeholder: session.isBusy ? "Queue a message, or steer" : "Message the agent",
      rows: 1,
      value: this.#draft,
      onInput: (/** @type {Event} */ event) => this.#edit(/** @type {HTMLTextAreaElement} */ (event.currentTarget).value),
      onKeyDown: (/** @type {KeyboardEvent} */ event) => this.#key(event),
      onPaste: (/** @type {ClipboardEvent} */ event) => this.#take(event, event.clipboardData),
      onDrop: (/** @type {DragEvent} */ event) => this.#take(event, event.dataTransfer),
    });
    const type = /** @type {const} */ ("button");
    const steer = { type, class: "plain steer", title: "Send into the running turn (Ctrl Enter)", disabled: !this.#canSend, onClick: (/** @type {Event} */ event) => this.#send(event, true) };
    const stop = { type, class: "round", "aria-label": "Stop", disabled: !session.lastTurn, onClick: () => session.cancel() };
    const entry = h(
      "div",
      { class: "row" },
      text,
      session.isBusy && h("button", stop, h(Icon, { name: session.isStopping ? "busy" : "stop" })),
      h("button", { class: "round primary", "aria-label": "Send", disabled: !this.#canSend }, h(Icon, { name: "send" })),
    );
    const settings = h(Guard, { data: "The settings cannot be shown" }, h(Settings, { session }));
    const tools = h("div", { class: "tools" }, session.info?.takesImages !== false && this.#attachButton(), settings, session.isBusy && h("button", steer, "Steer"));
    return h("form", { class: "composer", onSubmit: (/** @type {Event} */ event) => this.#send(event, false) }, this.#thumbnails(), entry, tools);
  }
}
