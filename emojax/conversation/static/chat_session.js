/**
 * The state of one visitor's chat, and the requests for its replies. This module does not access the DOM.
 *
 * @typedef {object} Reply A result of the server's `views` route.
 * @property {string} text
 * @property {?string} flag "self_harm" for the guard's fixed message, which has no `heatMapHtml`.
 * @property {string} html
 * @property {string} [heatMapHtml]
 *
 * @typedef {object} ReplySlot A requested reply.
 * @property {string} emotion The target emotion, or "" to select it automatically.
 * @property {?Reply} reply Null while the reply is pending.
 *
 * @typedef {ReplySlot & {message: string, alternatives: ReplySlot[]}} Exchange
 *   A user's message and its reply. `alternatives` has one slot for each emotion if the user requested them.
 */

/**
 * Actions change the state synchronously. After each change, the session requests the first pending reply and aborts
 * any other request, so messages are answered in order and an obsolete response is discarded.
 */
export class ChatSession {
  /** @type {Exchange[][]} The current conversation is the last one. `undoAction` restores the others. */
  #conversations = [[]];
  /** @type {?ReplySlot} The slot of the request in flight. */
  #activeSlot = null;
  #abortController = new AbortController();
  #options;

  /**
   * @param {object} options
   * @param {number} options.maxTurnCount The number of latest turns that a request contains.
   * @param {() => void} options.onChange Called after each change of the state.
   * @param {(error: Error, messages: string[]) => void} options.onError Called if a request fails, with the unanswered
   *   messages, which have been removed from the conversation.
   */
  constructor(options) {
    this.#options = options;
  }

  /** The exchanges of the current conversation, oldest first. */
  get exchanges() {
    return this.#conversations.at(-1);
  }

  get isBusy() {
    return this.#activeSlot !== null;
  }

  get canUndo() {
    return this.exchanges.length > 0 || this.#conversations.length > 1;
  }

  sendMessage(message, emotion) {
    this.exchanges.push({ message, emotion, reply: null, alternatives: [] });
    this.#handleChange();
  }

  /** Requests a reply to the last message in each of `emotions`. */
  compareEmotions(emotions) {
    this.exchanges.at(-1).alternatives = emotions.map((emotion) => ({ emotion, reply: null }));
    this.#handleChange();
  }

  startConversation() {
    this.#conversations.push([]);
    this.#handleChange();
  }

  /** Reverts the last `sendMessage` or `startConversation`, and returns the messages that it removed. */
  undoAction() {
    const removedExchanges = this.exchanges.splice(-1);
    if (removedExchanges.length === 0) {
      this.#conversations.pop();
    }
    this.#handleChange();
    return removedExchanges.map((exchange) => exchange.message);
  }

  #handleChange() {
    const slots = [...this.exchanges, ...(this.exchanges.at(-1)?.alternatives ?? [])];
    const pendingSlot = slots.find((slot) => !slot.reply) ?? null;
    if (pendingSlot !== this.#activeSlot) {
      this.#abortController.abort();
      this.#abortController = new AbortController();
      this.#activeSlot = pendingSlot;
      if (pendingSlot) {
        this.#fillSlot(pendingSlot, this.#abortController.signal);
      }
    }
    this.#options.onChange();
  }

  async #fillSlot(slot, signal) {
    try {
      slot.reply = await fetchReply(this.#getContext(slot), slot.emotion, signal);
    } catch (error) {
      if (!signal.aborted) {
        this.#options.onError(error, this.#removePendingSlots());
      }
    }
    this.#handleChange();
  }

  /** Returns the turns up to the message that `slot` answers. An alternative answers the last message. */
  #getContext(slot) {
    const exchangeCount = this.exchanges.includes(slot) ? this.exchanges.indexOf(slot) + 1 : this.exchanges.length;
    const turns = this.exchanges.slice(0, exchangeCount).flatMap(({ message, reply }) => [message, reply?.text]);
    return turns.slice(0, -1).slice(-this.#options.maxTurnCount);
  }

  /** Removes the unanswered exchanges and any incomplete alternatives, and returns the unanswered messages. */
  #removePendingSlots() {
    const answeredCount = this.exchanges.filter((exchange) => exchange.reply).length;
    const removedExchanges = this.exchanges.splice(answeredCount);
    const lastExchange = this.exchanges.at(-1);
    if (lastExchange?.alternatives.some((slot) => !slot.reply)) {
      lastExchange.alternatives = [];
    }
    return removedExchanges.map((exchange) => exchange.message);
  }
}

/** Returns the `Reply` to the turns in `context`, or throws an `Error` whose message is for the user. */
async function fetchReply(context, emotion, signal) {
  const response = await fetch("views", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ data: [context, emotion] }),
    signal,
  }).catch((cause) => {
    throw new Error("the server is not reachable", { cause });
  });
  if (!response.ok) {
    throw new Error(`the request failed with HTTP status ${response.status}`);
  }
  const [result] = (await response.json()).data;
  if (result.error) {
    throw new Error(result.error);
  }
  return result;
}
