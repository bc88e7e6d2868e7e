// Shows answers. A model's words only ever become text nodes.

// A shorter answer may have come in one packet, so its time says nothing of the server.
const LEAST_MILLISECONDS = 20;
// As many as the style sheet has.
const TINTS = 4;
// Each source keeps its tint for as long as the page is open.
const tints = new Map();

export function element(tag, className, text = '') {
  return Object.assign(document.createElement(tag), {className, textContent: text});
}

function mark(source, text) {
  if (!tints.has(source)) tints.set(source, `tint-${tints.size % TINTS}`);
  return Object.assign(element('mark', tints.get(source), text), {title: `Drafted by ${source}`});
}

function count(number, noun) {
  return `${number} ${noun}${number === 1 ? '' : 's'}`;
}

// One answer, from events that have a token each.
export class Answer {
  constructor(parent, title) {
    this.view = document.getElementById('answer').content.firstElementChild.cloneNode(true);
    if (title) Object.assign(this.part('h2'), {textContent: title, hidden: false});
    parent.append(this.view);
    this.thoughts = '';
    this.text = '';
    this.tokens = 0;
    // From a source's name to how many of its tokens were accepted.
    this.accepted = new Map();
    // When the first token and the last came, in milliseconds.
    this.began = 0;
    this.ended = 0;
    this.ending = '';
  }

  add({delta, token_sources: [source], finish_reason: finish}) {
    this.ended = performance.now();
    if (++this.tokens === 1) this.began = this.ended;
    if (source) this.accepted.set(source, (this.accepted.get(source) || 0) + 1);
    if (delta.reasoning) {
      this.thoughts += delta.reasoning;
      this.part('details').hidden = false;
      this.write('.thoughts', delta.reasoning, source);
    }
    if (delta.content) {
      this.text += delta.content;
      this.write('.text', delta.content, source);
    }
    if (finish === 'length') this.ending = 'cut off at the limit';
  }

  // Tokens a second after the first, so the prompt's time is left out. 0 if there is no telling.
  speed() {
    const time = this.ended - this.began;
    return time >= LEAST_MILLISECONDS ? 1000 * (this.tokens - 1) / time : 0;
  }

  showFigures() {
    const speed = this.speed();
    const drafts = [...this.accepted.values()].reduce((sum, tokens) => sum + tokens, 0);
    const counts = [count(this.tokens, 'token'), `${drafts} from drafts`, this.ending];
    this.part('.speed').textContent = speed ? `${speed.toFixed(speed < 100 ? 1 : 0)} tokens/s` : '';
    this.part('.counts').textContent = counts.filter(Boolean).join(', ');
    this.part('.sources')
        .replaceChildren(
            ...[...this.accepted].map(([source, tokens]) => mark(source, `${source} ${tokens}`)));
  }

  write(selector, text, source) {
    this.part(selector).append(source ? mark(source, text) : text);
  }

  part(selector) {
    return this.view.querySelector(selector);
  }
}

// How a race between two whole answers came out.
export function verdict(off, on) {
  const [plain, drafted] = [off, on].map((answer) => [...answer.thoughts, ...answer.text]);
  let shared = 0;
  while (shared < plain.length && plain[shared] === drafted[shared]) ++shared;
  const equal = off.thoughts === on.thoughts && off.text === on.text;
  const texts =
      equal ? 'The texts are equal.' : `The texts differ after ${count(shared, 'character')}.`;
  let speeds = `Speculation ran at ${(on.speed() / off.speed()).toFixed(2)}× the speed.`;
  if (!on.speed() || !off.speed()) speeds = 'They are too short to time.';
  if (on.accepted.size === 0) speeds = 'No draft was accepted, so speculation gained nothing.';
  return element('p', equal ? 'verdict' : 'verdict error', `${texts} ${speeds}`);
}
