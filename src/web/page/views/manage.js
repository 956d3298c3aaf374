// What can be done to a whole session: rename, fork, archive and delete.

import { dropDraft } from "../drafts.js";
import { dropFailures, link, reasonOf } from "../state.js";
import { Component, Fragment, createRef, h } from "../vendor/preact/preact.mjs";
import { Icon, Loading, titleOf } from "./parts.js";

/** @import {RefObject} from "../vendor/preact/preact.mjs" */
/** @import {Session} from "../session.js" */

/** @extends {Component<{session: Session}, {isOpen?: boolean, isDeleting?: boolean, isWorking?: boolean, failure?: string}>} */
export class Manage extends Component {
  /** @type {RefObject<HTMLDialogElement | null>} */
  #dialog = createRef();

  /** @param {() => Promise<unknown>} action */
  async #do(action) {
    this.setState({ isWorking: true, failure: "" });
    try {
      await action();
      dropFailures();
      this.#dialog.current?.close();
    } catch (error) {
      this.setState({ failure: reasonOf(error) });
    }
    this.setState({ isWorking: false });
  }

  /** @param {string} method @param {object} [params] */
  #request(method, params) {
    return link.request(method, { sessionId: this.props.session.id, ...params });
  }

  /** @param {"session/archive" | "session/delete"} method */
  async #putAway(method) {
    const { session } = this.props;
    await this.#request(method);
    if (method === "session/delete") {
      dropDraft(session.id);
      session.deleted();
    }
    // The server has ended the attach.
    session.detached();
    if (this.#dialog.current) location.hash = "#/";
  }

  /** @param {string} label @param {() => void} onClick @param {string} [look] */
  #button(label, onClick, look) {
    return h("button", { key: label, type: "button", class: look, disabled: this.state.isWorking, onClick }, label);
  }

  #choices() {
    const { session } = this.props;
    const onSubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      const title = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget)).get("name");
      this.#do(() => this.#request("session/set_title", { title }));
    };
    const input = h("input", { name: "name", required: true, maxLength: 256, autocomplete: "off", defaultValue: session.info?.title ?? "" });
    const archive = session.info?.isArchived
      ? this.#button("Unarchive", () => this.#do(() => this.#request("session/unarchive")))
      : this.#button(session.isBusy ? "Stop and archive" : "Archive", () => this.#do(() => this.#putAway("session/archive")));
    return [
      h("form", { class: "renaming", onSubmit }, h("label", { class: "field" }, "Title", input), h("button", { disabled: this.state.isWorking }, "Rename")),
      h("div", { class: "choices" }, this.#button("Fork", () => this.#do(() => session.fork())), archive, this.#button("Delete", () => this.setState({ isDeleting: true, failure: "" }), "danger")),
    ];
  }

  /** Its button is not where the first one was, so a double tap deletes nothing. */
  #confirmation() {
    const { session } = this.props;
    const remove = this.#button("Delete for good", () => this.#do(() => this.#putAway("session/delete")), "danger");
    return [
      h("p", null, `Delete “${titleOf(session.info ?? {})}”? `, session.isBusy && "Its turn is stopped. ", "This cannot be undone."),
      // Nothing in a directory says that it is a bucket's cache.
      !session.info?.isServed && h("p", null, h("small", null, "If it is in a bucket too, that copy may stay.")),
      h("div", { class: "choices" }, remove, this.#button("Keep it", () => this.setState({ isDeleting: false, failure: "" }))),
    ];
  }

  render() {
    const { isOpen, isDeleting, isWorking, failure } = this.state;
    const open = () => this.setState({ isOpen: true, isDeleting: false, failure: "" }, () => this.#dialog.current?.showModal());
    const close = h("button", { class: "round", "aria-label": "Close", onClick: () => this.#dialog.current?.close() }, h(Icon, { name: "cross" }));
    const content = [
      h("div", { class: "heading" }, h("h2", null, "This session"), close),
      isDeleting ? this.#confirmation() : this.#choices(),
      isWorking && h(Loading, { label: "Working" }),
      failure && h("p", { class: "failure", role: "alert" }, failure),
    ];
    return h(
      Fragment,
      null,
      h("button", { class: "round", "aria-label": "Session actions", title: "Rename, fork, archive or delete", onClick: open }, h(Icon, { name: "dots" })),
      h("dialog", { ref: this.#dialog, "aria-label": "This session", onClose: () => this.setState({ isOpen: false }) }, isOpen && content),
    );
  }
}
