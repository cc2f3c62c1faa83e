// The warning, the tiles and the table of upstreams.

import { UNKNOWN, counted, element, number, percent, say, write } from "./text.js";

/** @type {[string, (upstream: Upstream) => string][]} */
const COLUMNS = [
  ["Upstream", (it) => it.name],
  ["Clients", (it) => (it.gateways ? counted(it.gateways, "gateway") : number(it.clients))],
  ["In backoff", (it) => (it.clients ? `${it.backing_off} (${percent(it.backoff_share)})` : UNKNOWN)],
  ["Retries", (it) => percent(it.retry_ratio)],
  ["Sent/s", (it) => number(it.sends_per_second)],
  ["Allowed/s", (it) => number(it.allowed_per_second)],
  ["Queued", (it) => number(it.queued)],
  ["Breakers", (it) => (it.clients ? `${number(it.open_breakers)} open` : UNKNOWN)],
  ["Why calls wait", (it) => it.waiting.map(({ text }) => text).join("\n") || "nothing is waiting"],
];

for (const [heading] of COLUMNS) {
  const cell = element("headings").appendChild(document.createElement("th"));
  cell.scope = "col";
  cell.textContent = heading;
}

/** @param {NonNullable<Live["view"]>} view */
export function showFigures({ total, warning, upstreams, left_out }) {
  say("warning", warning ?? "");
  element("backoff-tile").classList.toggle("alarming", total.warning);
  say("share", percent(total.backoff_share));
  const clients = `${number(total.backing_off)} of ${counted(total.clients, "client")}`;
  const gateways = total.gateways ? `; ${counted(total.gateways, "gateway")} not counted` : "";
  say("share-detail", clients + gateways);
  // A member may report no traffic, which is not the same as having none.
  const hasTraffic = upstreams.length > 0;
  say("sent", hasTraffic ? number(total.sends_per_second) : UNKNOWN);
  say("sent-detail", `${counted(total.paced, "client")} paced`);
  say("retry-ratio", percent(total.retry_ratio));
  say("queued", hasTraffic ? number(total.queued) : UNKNOWN);
  say("queued-detail", hasTraffic ? `${number(total.in_flight)} in flight` : "");

  const body = element("rows");
  while (body.children.length > upstreams.length) body.lastElementChild?.remove();
  upstreams.forEach((upstream, index) => {
    const row = body.children[index] ?? body.appendChild(emptyRow());
    row.className = condition(upstream);
    COLUMNS.forEach(([, text], column) => write(row.children[column], text(upstream)));
  });
  say("left-out", left_out ? `${number(left_out)} more are listed by “paceline status”.` : "");
  for (const id of ["upstreams", "history-heading", "charts"]) element(id).hidden = !hasTraffic;
}

function emptyRow() {
  const row = document.createElement("tr");
  COLUMNS.forEach(([heading], column) => {
    row.appendChild(document.createElement(column ? "td" : "th")).dataset.heading = heading;
  });
  return row;
}

/** @param {Upstream} upstream */
function condition({ warning, backing_off, paced }) {
  if (warning) return "alarming";
  if (backing_off) return "backing-off";
  return paced ? "paced" : "";
}
