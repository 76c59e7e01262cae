// The address after the # names the view and all of its settings, so it can be reloaded.

/** Returns the view's name and its settings. */
export function route() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { view, params: new URLSearchParams(query) };
}

/** Returns the address of a view. */
export function address(view, params = {}) {
  const query = new URLSearchParams(params).toString();
  return `#/${view}${query && `?${query}`}`;
}

/** Changes the present view's settings, and adds no step to the browser's history. */
export function adjust(change) {
  const { view, params } = route();
  change(params);
  history.replaceState(null, '', address(view, params));
  dispatchEvent(new Event('hashchange'));
}

/** Sets one setting, or with an empty value removes it. */
export function set(name, value) {
  adjust((params) => (value ? params.set(name, value) : params.delete(name)));
}
