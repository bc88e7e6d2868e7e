// The chat, the race and their controls.
import {Answer, element, verdict} from './answer.js';
import {ApiError, Client} from './client.js';

const byId = (id) => document.getElementById(id);
const client = new Client();
let messages = [];
// Aborts the turn under way, if there is one.
let running = null;

function randomNumber() {
  return crypto.getRandomValues(new Uint32Array(1))[0];
}

function showError(error) {
  const locked = error.status === 401;
  let text = error instanceof ApiError ? 'The server says: ' : 'No answer from the server: ';
  text += error.message;
  if (locked) text = client.key ? 'The server does not take that key.' : '';
  byId('error').textContent = text;
  setLocked(locked);
}

function setLocked(locked) {
  byId('unlock').hidden = !locked;
  byId('ask').hidden = locked;
  byId(locked ? 'key' : 'message').focus();
}

function setRunning(controller) {
  // A button that is disabled would leave the keyboard nowhere.
  const hadFocus = document.activeElement.matches('button');
  running = controller;
  for (const id of ['send', 'race', 'clear']) byId(id).disabled = running !== null;
  byId('stop').disabled = running === null;
  if (hadFocus && document.activeElement.matches('body, :disabled')) byId('message').focus();
}

async function connect() {
  try {
    byId('model').textContent = await client.modelName();
    byId('error').textContent = '';
    setLocked(false);
  } catch (error) {
    showError(error);
  }
}

async function stream(answer, fields) {
  // Seldom, since the browser may share its cores with the server that it times.
  const ticker = setInterval(() => answer.showFigures(), 250);
  try {
    const events = client.chat({...fields, return_token_sources: true}, running.signal);
    for await (const {choices} of events) choices.forEach((choice) => answer.add(choice));
  } catch (error) {
    answer.ending = running.signal.aborted ? 'stopped' : 'failed';
    throw error;
  } finally {
    clearInterval(ticker);
    answer.showFigures();
  }
}

// Each of these two adds its answers to `answers` as they begin.
async function send(turn, fields, answers) {
  answers.push(new Answer(turn));
  await stream(answers[0], fields);
}

// One after the other, since together they would share every pass. With a new salt each, neither
// finds the prompt in the prefix cache, and no proposer recalls the other's answer.
async function race(turn, fields, answers) {
  const lanes = turn.appendChild(element('div', 'lanes'));
  const [off, on] = ['off', 'on'].map((state) => new Answer(lanes, `Speculation ${state}`));
  const seed = randomNumber();
  for (const [answer, speculation] of [[off, {max_draft_tokens: 0}], [on, {}]]) {
    answers.push(answer);
    const salt = `race-${randomNumber()}-${randomNumber()}`;
    await stream(answer, {...fields, speculation, seed, cache_salt: salt});
  }
  byId('status').textContent = turn.appendChild(verdict(off, on)).textContent;
}

async function takeTurn(play) {
  const question = {role: 'user', content: byId('message').value};
  // An empty field is NaN, which JSON makes null: the server's default.
  const fields = {
    messages: [...messages, question],
    temperature: byId('temperature').valueAsNumber,
    max_tokens: byId('max-tokens').valueAsNumber,
  };
  const turn = byId('chat').appendChild(element('article', 'turn'));
  turn.append(element('p', 'question', question.content));
  byId('message').value = byId('error').textContent = byId('status').textContent = '';
  document.querySelector('main').scrollTop = 0;
  setRunning(new AbortController());
  const answers = [];
  let failure = null;
  try {
    await play(turn, fields, answers);
  } catch (error) {
    if (!running.signal.aborted) failure = error;
  }
  setRunning(null);

  const [{tokens, text, thoughts}] = answers;
  if (tokens > 0) {
    messages.push(question, {role: 'assistant', content: text, reasoning: thoughts || null});
    if (play === send) byId('status').textContent = text;
  } else {
    // Nothing came of it, so it can be mended and sent again.
    turn.remove();
    if (!byId('message').value) byId('message').value = question.content;
  }
  if (failure) showError(failure);
}

byId('ask').addEventListener('submit', (event) => {
  event.preventDefault();
  if (!running) takeTurn(event.submitter === byId('race') ? race : send);
});
byId('message').addEventListener('keydown', (event) => {
  if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId(event.ctrlKey || event.metaKey ? 'race' : 'send').click();
});
byId('stop').addEventListener('click', () => running.abort());
document.addEventListener('keydown', (event) => {
  if (event.key === 'Escape') byId('stop').click();
});
byId('clear').addEventListener('click', () => {
  messages = [];
  byId('chat').replaceChildren();
  byId('error').textContent = '';
  byId('message').focus();
});
byId('unlock').addEventListener('submit', (event) => {
  event.preventDefault();
  client.key = byId('key').value;
  byId('key').value = '';
  connect();
});
connect();
