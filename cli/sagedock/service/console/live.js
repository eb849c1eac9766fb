// Keeps the page up to date by asking the server for it again.
const log = () => document.querySelector("pre.log");

function showEndOfLog(position = Infinity) {
  if (log()) log().scrollTop = Math.min(position, log().scrollHeight);
}

let shown = document.querySelector("main").innerHTML;

async function refresh() {
  if (document.hidden || !getSelection().isCollapsed) return;
  const answer = await fetch(location.href);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const main = page.querySelector("main");
  if (!main || main.innerHTML === shown) return;
  shown = main.innerHTML;
  const old = log();
  const follows = !old || old.scrollTop + old.clientHeight >= old.scrollHeight - 4;
  const position = follows ? Infinity : old.scrollTop;
  document.querySelector("main").replaceWith(main);
  showEndOfLog(position);
}

async function keepRefreshing() {
  const reached = await refresh().then(() => true, () => false);
  document.querySelector("#offline").hidden = reached;
  setTimeout(keepRefreshing, 1500);
}

showEndOfLog();
setTimeout(keepRefreshing, 1500);
