// Keeps the page up to date by asking the server for it again.
const log = () => document.querySelector("pre.end");
const boxes = () => [...document.querySelectorAll("input[type=checkbox]")];

// Changing only what differs keeps the focus, typed text, scrolling and a click under way.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.cloneNode().isEqualNode(fresh.cloneNode())) return old.replaceWith(fresh);
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((child, index) => (olds[index] ? update(olds[index], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

function showEndOfLog() {
  if (log()) log().scrollTop = log().scrollHeight;
}

async function refresh() {
  if (document.hidden || !getSelection().isCollapsed) return;
  const answer = await fetch(location.href);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const main = page.querySelector("main");
  if (!main) return;
  const follows = !log() || log().scrollTop + log().clientHeight >= log().scrollHeight - 4;
  const ticked = new Set(boxes().filter((box) => box.checked).map((box) => box.value));
  update(document.querySelector("main"), main);
  boxes().forEach((box) => (box.checked = ticked.has(box.value)));
  if (follows) showEndOfLog();
}

async function keepRefreshing() {
  const started = performance.now();
  const reached = await refresh().then(() => true, () => false);
  document.querySelector("#offline").hidden = reached;
  // A page that is slow to make must not take the service's time from its jobs.
  setTimeout(keepRefreshing, Math.max(1500, 5 * (performance.now() - started)));
}

showEndOfLog();
setTimeout(keepRefreshing, 1500);
