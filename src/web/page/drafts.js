// What has been written for a session and not sent.

import { own } from "./storage.js";

/** @import {Json} from "./link.js" */

export const sessionsWithDrafts = () => [...new Set([...own().under("draft/"), ...own().under("photos/")])];

/** @param {string} sessionId @returns {string} */
export const draftOf = (sessionId) => own().get(`draft/${sessionId}`) ?? "";

/** @param {string} sessionId @returns {Json[]} */
export const photosOf = (sessionId) => own().get(`photos/${sessionId}`) ?? [];

/** @param {string} sessionId @param {string} text */
export const keepDraft = (sessionId, text) => own().set(`draft/${sessionId}`, text || null);

/** Apart from the text, which is stored at every key. @param {string} sessionId @param {Json[]} photos */
export const keepPhotos = (sessionId, photos) => own().set(`photos/${sessionId}`, photos.length ? photos : null);

/** @param {string} sessionId */
export function dropDraft(sessionId) {
  keepDraft(sessionId, "");
  keepPhotos(sessionId, []);
}
