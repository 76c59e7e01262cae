// The button of each action, and what a person is told before confirming it.

import { confirm } from './confirm.js';
import { h } from './dom.js';
import { note } from './parts.js';
import { listed } from './words.js';

const button = (text, label, action, question) => h('button', { 'aria-label': label, onclick: () => confirm(action, question) }, text);

export const sendButton = (to, frame, text = 'Message', label = `${text} ${to}`) =>
  button(text, label, { kind: 'send', target: to }, {
    title: `Message to ${to}`, verb: 'Send', field: 'Message',
    body: h('p', `It is sent as ${frame.actor}, and kept until it is read. An answer appears under Attention.`),
  });

export const readButton = (message) =>
  button('Mark read', `Mark read the message of ${message.from}`, { kind: 'read', target: message.id }, {
    title: 'Mark this message as read?', verb: 'Mark read',
    body: h('p', `It leaves this page, and ${message.from} sees that it was delivered.`),
  });

/** Only a claim's own runtime can release it. Any other has to break it. */
export function endButton(claim, frame) {
  const paths = listed(claim.paths);
  const subject = h('p.subject', h('code', paths), note(claim.note));
  if (claim.local) {
    const waits = claim.state === 'waiting';
    return button('Release', `Release ${paths} of ${claim.owner}`, { kind: waits ? 'cancel' : 'release', target: claim.id }, {
      title: `Release the claim of ${claim.owner}?`, verb: 'Release', risky: true,
      body: [subject, h('p',
        waits || claim.ticket ? 'It loses its place in the queue, and its request fails. ' : 'Others can take these paths at once, even if it is still editing them. ',
        `The log records that ${frame.actor} did it.`)],
    });
  }
  return claim.state !== 'lapsed' && button('Break', `Break ${paths} of ${claim.owner}`, { kind: 'break', target: claim.id }, {
    title: `Break the claim of ${claim.owner}?`, verb: 'Break', risky: true, impossible: frame.no_break,
    field: 'Reason', option: 'End it at once, even if its holder is still editing',
    body: [subject, h('p', 'It can no longer be renewed, and ends with its lease. Its holder is told who did it and why.')],
  });
}

export function linksButton(frame) {
  if (frame.reason === 'paused') {
    return button('Resume links', null, { kind: 'resume' }, {
      title: 'Resume the links?', verb: 'Resume',
      body: h('p', `${frame.runtime} links to the others again, and passes on what it wrote meanwhile.`),
    });
  }
  return button('Pause links', null, { kind: 'pause' }, {
    title: 'Pause the links?', verb: 'Pause', risky: true,
    body: h('p', `${frame.runtime} stops hearing the others, and they stop hearing it, across restarts too. Both sides can then claim the same paths.`),
  });
}

export const forgetButton = (runtime) =>
  button('Forget', `Forget ${runtime}`, { kind: 'forget', target: runtime }, {
    title: `Forget ${runtime}?`, verb: 'Forget', risky: true,
    body: h('p', 'Do this if it is gone for good. No member waits for it any more, and its claims lapse as their leases run out. If it is heard again, it is a member again.'),
  });
