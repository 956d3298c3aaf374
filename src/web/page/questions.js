// The open questions. An answer is kept until the server has it, and goes only to the question it was given for.

import { changed, link, reportUnlessLost } from "./state.js";
import { tab } from "./storage.js";

/** @import {Call, Json} from "./link.js" */
/**
 * @typedef {object} Question
 * @property {string} key The same on every connection.
 * @property {string} sessionId
 * @property {boolean} isForm
 * @property {Json} params
 * @property {number | string | undefined} requestId On this connection, once it has been asked there.
 * @property {Json} answer
 */

/** The server asks again right after an attach. A question that it has not by then is over. */
const ASKED_AGAIN_MS = 1_500;

/** @type {Map<string, Question>} */
export const questions = new Map();

/** @param {string} sessionId */
export const questionsOf = (sessionId) => [...questions.values()].filter((question) => question.sessionId === sessionId);

/** @param {Call} call */
export function ask({ id, method, params }) {
  const key = `${params.sessionId}/${params._meta?.["raxol.io"]?.questionId}`;
  const answer = questions.get(key)?.answer ?? tab.get(`answer/${key}`);
  const question = { key, sessionId: params.sessionId, isForm: method === "elicitation/create", params, requestId: id, answer };
  questions.set(key, question);
  deliver(question);
}

/** @param {string} key @param {Json} result */
export function answer(key, result) {
  const question = questions.get(key);
  if (!question || question.answer) return;
  question.answer = result;
  tab.set(`answer/${key}`, result);
  deliver(question);
  changed();
}

/** @param {Question} question */
function deliver(question) {
  if (!question.answer || question.requestId === undefined) return;
  link.send({ id: question.requestId, result: question.answer });
  // A response has no receipt, but a later request that is answered shows that it arrived.
  link.request("session/status", { sessionId: question.sessionId }).then(() => close(question), reportUnlessLost);
}

/** @param {Question} question */
function close(question) {
  questions.delete(question.key);
  tab.set(`answer/${question.key}`, null);
  changed();
}

/** @param {number | string} requestId */
export function withdraw(requestId) {
  for (const question of questions.values()) if (question.requestId === requestId) close(question);
}

/** The attach has ended. Its questions stay in view, and answers wait for the next one. @param {string} sessionId */
export function suspend(sessionId) {
  for (const question of questionsOf(sessionId)) question.requestId = undefined;
}

/** @param {string} sessionId @param {() => boolean} isStillAttached */
export function expectAgain(sessionId, isStillAttached) {
  const forget = () => questionsOf(sessionId).forEach((question) => question.requestId ?? questions.delete(question.key));
  setTimeout(() => {
    if (isStillAttached()) forget();
    changed();
  }, ASKED_AGAIN_MS);
}
