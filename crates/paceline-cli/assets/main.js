// Asks the server for its figures each second, while the page can be seen.

import { showHistory } from "./charts.js";
import { showFigures } from "./figures.js";
import { element, say } from "./text.js";

const PAUSE_MS = 1000;
/** Lets the server's reading run out before the next request. */
const MARGIN_MS = 20;
/** An answer that takes longer would leave figures on show that are two seconds old. */
const LATE_MS = 900;
/** Longer than the server waits for Redis. */
const PATIENCE_MS = 5000;

/** @type {Sample[]} */
let history = [];
/** @type {Date | undefined} */
let heardAt;
/** Ends the polling of the scope shown before. */
let polling = new AbortController();

addEventListener("hashchange", () => {
  history = [];
  restart();
});
document.addEventListener("visibilitychange", restart);
restart();

function restart() {
  polling.abort();
  polling = new AbortController();
  // A server outside any fleet answers for its own process.
  if (!document.hidden) poll(location.hash === "#process" ? "process" : "fleet", polling.signal);
}

/**
 * @param {string} scope
 * @param {AbortSignal} ended
 */
async function poll(scope, ended) {
  while (!ended.aborted) {
    const late = setTimeout(() => ended.aborted || showLoss("waiting"), LATE_MS);
    const live = await ask(scope);
    clearTimeout(late);
    if (ended.aborted) return;
    if (live) show(scope, live);
    else showLoss("disconnected");
    await new Promise((resume) => setTimeout(resume, pauseAfter(live)));
  }
}

/**
 * Viewers share one reading a second, so each asks just as the next is due.
 * @param {Live | null} live
 */
function pauseAfter(live) {
  const newest = history.at(-1);
  if (!live?.view || !newest) return PAUSE_MS;
  return PAUSE_MS - (((live.now - newest.at) * 1000) % PAUSE_MS) + MARGIN_MS;
}

/**
 * @param {string} scope
 * @returns {Promise<Live | null>} Null when the server is lost.
 */
async function ask(scope) {
  const url = `live/${scope}?after=${history.at(-1)?.at ?? 0}`;
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

/**
 * @param {string} scope
 * @param {Live} live
 */
function show(scope, live) {
  heardAt = new Date();
  history = [...history, ...live.history].filter(({ at }) => at > live.now - live.span);
  element("scopes").hidden = live.fleet === null;
  say("scope-fleet", `Fleet ${live.fleet ?? ""}`);
  for (const name of ["fleet", "process"]) {
    element(`scope-${name}`).ariaCurrent = String(name === scope);
  }
  showState(live.view ? "live" : "no figures", live.notices.join("\n"));
  document.title = live.view?.warning ? "⚠ paceline" : "paceline";
  element("figures").hidden = live.view === null;
  if (!live.view) return;
  showFigures(live.view);
  showHistory(history, live);
}

/** @param {string} pulse */
function showLoss(pulse) {
  const age = heardAt ? ` These figures are from ${heardAt.toLocaleTimeString()}.` : "";
  showState(pulse, `The server does not answer; trying again.${age}`);
  document.title = `paceline (${pulse})`;
}

/**
 * @param {string} pulse
 * @param {string} notice
 */
function showState(pulse, notice) {
  say("pulse", pulse);
  say("notice", notice);
  document.body.classList.toggle("stale", pulse !== "live");
}
