// Follows the view that the address names, and draws the page whenever that or the time changes.

import { patch } from './dom.js';
import { page } from './frame.js';
import { address, route } from './route.js';
import { follow } from './server.js';
import attention from './views/attention.js';
import mesh from './views/mesh.js';
import sessions from './views/sessions.js';
import timeline from './views/timeline.js';
import tree from './views/tree.js';

const views = [attention, sessions, tree, mesh, timeline];
const currentView = () => views.find((view) => view.name === route().view) ?? attention;

// The screen is the server's last answer, and trouble is why there is no newer one.
let screen = {};
let trouble = null;
let following = new AbortController();

function draw() {
  const current = currentView();
  const { frame, [current.name]: data } = screen;
  patch(document.getElementById('page'), page({ views, current, frame, trouble }, current.toolbar?.(frame), data && current.body(data, frame)));
  document.title = [`${frame?.needs ? `(${frame.needs}) ` : ''}${current.title}`, frame?.runtime, 'meshd'].filter(Boolean).join(' · ');
}

// A hidden tab asks for nothing, since a browser gives all tabs only six connections to a server.
function refollow() {
  following.abort();
  following = new AbortController();
  draw();
  if (document.hidden) return;
  follow(currentView().name, route().params, following.signal,
    (next) => { [screen, trouble] = [next, null]; draw(); },
    (why) => { trouble = why; draw(); });
}

function shortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest('input[type=search], dialog')) return;
  const view = /^\d$/.test(event.key) && views[event.key - 1];
  if (view) {
    location.hash = address(view.name);
  } else if (event.key === '/') {
    event.preventDefault();
    document.getElementById('filter')?.focus();
  }
}

// After a fault of its own the page may stand still, and must not look live.
function failed() {
  const notice = document.getElementById('failed');
  notice.textContent = 'This page has failed, and may be out of date. Reload it.';
}

addEventListener('error', failed);
addEventListener('unhandledrejection', failed);
addEventListener('hashchange', refollow);
addEventListener('resize', draw);
addEventListener('keydown', shortcut);
document.addEventListener('visibilitychange', refollow);
setInterval(() => document.hidden || draw(), 1000);
refollow();
