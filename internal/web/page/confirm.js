// The dialog in which a person confirms an action, and the line that says what came of it.

import { h, patch } from './dom.js';
import { advice, icon } from './parts.js';
import { act } from './server.js';

const dialog = document.getElementById('confirm');
const outcome = document.getElementById('outcome');
const outcomeShownFor = 12_000;

// What was typed is kept until it is sent, even if the dialog is closed.
const drafts = new Map();
let outcomeTimer;

/**
 * Asks whether to carry out {kind, target}. The question has a title, a body and a verb
 * for its button. With `field` it asks for text, with `option` whether to do it now, and
 * with `impossible` it only says why it cannot be done.
 */
export function confirm(action, question) {
  const key = `${action.kind} ${action.target}`;
  const draft = drafts.get(key) ?? { text: '' };
  const state = { now: false, busy: false, failure: question.impossible };
  const ownsDialog = () => dialog.open && dialog.firstChild === form;

  function type(event) {
    // A second try with the same text has the same id, so it cannot arrive twice.
    drafts.set(key, Object.assign(draft, { text: event.target.value, request_id: crypto.randomUUID() }));
  }

  async function submit(event) {
    event.preventDefault();
    if (state.busy || question.impossible) return;
    show({ busy: true, failure: null });
    try {
      report('ok', await act({ ...action, ...draft, now: state.now }));
      drafts.delete(key);
      if (ownsDialog()) dialog.close();
    } catch (error) {
      if (ownsDialog()) show({ busy: false, failure: error.message });
      else report('error', `That failed: ${error.message}`);
    }
  }

  function submitOnControlEnter(event) {
    if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  }

  function show(change) {
    Object.assign(state, change);
    const possible = !question.impossible;
    patch(dialog, h('form', { onsubmit: submit, onkeydown: submitOnControlEnter },
      h('h2', { id: 'confirm-title' }, question.title),
      question.body,
      possible && question.field && h('label.field', question.field,
        h('textarea', { rows: 4, required: true, autofocus: true, value: draft.text, oninput: type })),
      possible && question.option && h('label.option',
        h('input', { type: 'checkbox', onchange: (event) => { state.now = event.target.checked; } }), question.option),
      state.failure && h('p.failure', { role: 'alert' }, icon('error'), h('span', advice(state.failure))),
      h('div.buttons',
        h('button', { type: 'button', autofocus: !question.field, onclick: () => dialog.close() }, possible ? 'Cancel' : 'Close'),
        possible && h('button', { type: 'submit', class: question.risky ? 'risky' : 'primary', 'aria-busy': String(state.busy) }, question.verb))));
  }

  patch(dialog);
  show();
  const form = dialog.firstChild;
  dialog.showModal();
}

function report(kind, text) {
  clearTimeout(outcomeTimer);
  patch(outcome, h('p', { class: kind }, icon(kind), h('span', text), h('button.quiet', { onclick: () => patch(outcome) }, 'Dismiss')));
  if (kind === 'ok') outcomeTimer = setTimeout(() => patch(outcome), outcomeShownFor);
}
