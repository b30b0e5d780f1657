/** Renders a `ChatSession` and connects the page's controls to it. Only the server's escaped HTML is parsed as HTML. */

import { ChatSession } from "./chat_session.js";

const MAX_MESSAGE_LENGTH = Number(document.body.dataset.maxMessageLength);
const MAX_TURN_COUNT = Number(document.body.dataset.maxTurnCount);

const historyView = document.getElementById("history");
const errorView = document.getElementById("error");
const statusView = document.getElementById("status");
const detailsPlaceholder = document.getElementById("details-placeholder");
const comparisonSection = document.getElementById("comparison");
const alternativesView = document.getElementById("alternatives");
const attentionSection = document.getElementById("attention");
const heatMapView = document.getElementById("heat-map");
const composerForm = document.getElementById("composer");
const emotionSelect = document.getElementById("emotion");
const messageInput = document.getElementById("message");
const undoButton = document.getElementById("undo");
const resetButton = document.getElementById("reset");
const compareButton = document.getElementById("compare");

const session = new ChatSession({
  maxTurnCount: MAX_TURN_COUNT,
  onChange: renderSession,
  onError(error, messages) {
    restoreMessages(messages);
    showError(error.message);
  },
});

function renderSession() {
  statusView.textContent = session.isBusy ? "Generating…" : "";
  undoButton.disabled = !session.canUndo;
  resetButton.disabled = session.exchanges.length === 0;
  renderHistory(session.exchanges);
  renderDetails(session.exchanges.at(-1));
}

function renderHistory(exchanges) {
  const messageElements = exchanges.flatMap((exchange) => [
    createBlock({ className: "chat-message user", dir: "auto", textContent: exchange.message }),
    createReplyBlock(exchange.reply, { className: "chat-message model" }),
  ]);
  if (updateChildren(historyView, messageElements)) {
    scrollToLastMessage();
  }
}

/** Shows the alternatives and the heat map of `exchange`, unless it is undefined, pending or flagged. */
function renderDetails(exchange) {
  const hasDetails = Boolean(exchange?.reply && !exchange.reply.flag);
  detailsPlaceholder.hidden = hasDetails;
  comparisonSection.hidden = !hasDetails;
  attentionSection.hidden = !hasDetails;

  const alternatives = hasDetails ? exchange.alternatives : [];
  const alternativeElements = alternatives.map((slot) => createReplyBlock(slot.reply, { role: "listitem" }));
  compareButton.hidden = alternatives.length > 0;
  updateChildren(alternativesView, alternativeElements);

  if (updateChildren(heatMapView, hasDetails ? [createBlock({ innerHTML: exchange.reply.heatMapHtml })] : [])) {
    const scrollArea = heatMapView.querySelector(".scroll-area");
    scrollArea?.scrollTo({ left: scrollArea.scrollWidth }); // to the newest tokens
  }
}

/** Returns an element with `properties` that shows `reply`, or a busy indicator if it is null. */
function createReplyBlock(reply, properties) {
  return createBlock({ ...properties, ...(reply ? { innerHTML: reply.html } : { ariaBusy: "true" }) });
}

function createBlock(properties) {
  return Object.assign(document.createElement("div"), properties);
}

/**
 * Makes `elements` the children of `container`, and returns whether any child changed. Equal children are retained,
 * which preserves their text selection and scroll position, and keeps screen readers from announcing them again.
 */
function updateChildren(container, elements) {
  const children = [...container.children];
  const changedIndices = [...elements.keys()].filter((index) => !elements[index].isEqualNode(children[index]));
  for (const index of changedIndices) {
    if (index < children.length) {
      children[index].replaceWith(elements[index]);
    } else {
      container.append(elements[index]);
    }
  }
  for (const child of children.slice(elements.length)) {
    child.remove();
  }
  return changedIndices.length > 0 || children.length > elements.length;
}

function scrollToLastMessage() {
  historyView.scrollTop = historyView.scrollHeight;
}

function showError(message) {
  errorView.textContent = `Error: ${message}.`;
  scrollToLastMessage(); // the error reduces the history's height
}

function clearError() {
  errorView.textContent = "";
}

/** Inserts `messages` into the input, before any text that it has. */
function restoreMessages(messages) {
  messageInput.value = [...messages, messageInput.value].filter(Boolean).join("\n");
}

function submitMessage() {
  const message = messageInput.value.trim().toWellFormed();
  const messageLength = [...message].length; // in code points, as the server counts
  if (messageLength > MAX_MESSAGE_LENGTH) {
    const [maximum, actual] = [MAX_MESSAGE_LENGTH, messageLength].map((length) => length.toLocaleString("en"));
    showError(`a message may have ${maximum} characters, but this one has ${actual}`);
  } else if (message) {
    clearError();
    messageInput.value = "";
    session.sendMessage(message, emotionSelect.value);
  }
  messageInput.focus();
}

composerForm.addEventListener("submit", (event) => {
  event.preventDefault();
  submitMessage();
});

messageInput.addEventListener("keydown", (event) => {
  // During composition, Enter confirms the candidate of an input method, as for Chinese.
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    submitMessage();
  }
});

undoButton.addEventListener("click", () => {
  clearError();
  restoreMessages(session.undoAction());
});

resetButton.addEventListener("click", () => {
  clearError();
  session.startConversation();
  messageInput.focus();
});

compareButton.addEventListener("click", () => {
  clearError();
  session.compareEmotions([...emotionSelect.options].map((option) => option.value).filter(Boolean));
});
