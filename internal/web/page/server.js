// Talks to `meshd ui`. Its addresses are relative, so they carry the token in the page's own.

const retryAfter = 1000;
// The server answers a poll within 20 s, and an action within 20 s.
const patience = 30_000;

const stopped = '`meshd ui` does not answer. If it was stopped, start it again and open the address that it prints.';

async function call(path, options = {}) {
  let response, text;
  try {
    const signal = AbortSignal.any([AbortSignal.timeout(patience), options.signal].filter(Boolean));
    response = await fetch(`api/${path}`, { ...options, signal });
    text = await response.text();
  } catch {
    throw new Error(stopped);
  }
  const body = response.headers.get('Content-Type') === 'application/json' ? JSON.parse(text) : null;
  if (!response.ok) throw new Error(body?.error.message ?? text);
  return { body, tag: response.headers.get('Meshd-Tag') };
}

/**
 * Follows a view until the signal ends that. It calls show with each new screen, and
 * fail with the reason whenever the server cannot be asked.
 */
export async function follow(view, params, signal, show, fail) {
  const query = new URLSearchParams(params);
  while (!signal.aborted) {
    const { body, tag, error } = await call(`${view}?${query}`, { signal }).catch((error) => ({ error }));
    if (signal.aborted) return;
    if (error) {
      query.delete('seen');
      fail(error.message);
      await new Promise((resolve) => setTimeout(resolve, retryAfter));
    } else if (body) {
      query.set('seen', tag);
      show(body);
    }
  }
}

/** Carries out an action, and returns a sentence that says what was done. */
export async function act(action) {
  const { body } = await call('act', { method: 'POST', headers: { 'Content-Type': 'application/json' }, body: JSON.stringify(action) });
  return body.done;
}
