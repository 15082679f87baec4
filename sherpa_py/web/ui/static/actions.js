// Fills in the page's one form from the button that was pressed, and sends it to the API.
// web/ui/actions.py says what a button holds.

const TIMEOUT_MS = 60000;
const DRAFT = "#draft=";
const DRAFT_FIELDS = ["call", "min", "max", "count", "for", "reason"];
const NO_ANSWER = "The server did not answer, so this may or may not have been done. Look before you try again.";
const MOVED = "Another server leads now, and nothing has been done yet. Check the form, and send it again.";
const FOLDED = "A browser can't name this job or group in an address. Use the command line.";
const BAD_TOKEN = "The token holds a character that no token has. Copy it again.";

const dialog = document.getElementById("action");
const form = dialog.querySelector("form");
const fields = form.elements;
const refusal = document.getElementById("action-refusal");
const outcome = document.getElementById("outcome");
let action;
let opener;
let isSending = false;

const thisPage = () => location.origin + location.pathname + location.search;
const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase()).replace(/[^.?]$/, "$&.");

// A field that is hidden must not be required.
function show(part, isShown) {
  part.hidden = !isShown;
  for (const field of part.querySelectorAll("input, select")) field.disabled = !isShown;
}

function open(button) {
  opener = button;
  action = JSON.parse(button.dataset.action);
  const token = fields.token?.value;
  form.reset();
  if (token) fields.token.value = token;
  document.getElementById("action-title").textContent = action.title;
  document.getElementById("action-meaning").textContent = action.meaning;
  form.querySelector("#action-choice label").textContent = action.question;
  fields.send.textContent = button.dataset.verb;
  fields.call.replaceChildren(...action.calls.map((call) => new Option(call.label, call.path)));
  show(document.getElementById("action-choice"), action.calls.length > 1);
  show(document.getElementById("action-force"), action.drains);
  for (const part of form.querySelectorAll("[data-verbs]")) {
    show(part, part.dataset.verbs.split(" ").includes(action.verb));
  }
  for (const [name, value] of Object.entries(action.values)) fields[name].value = value ?? "";
  refusal.textContent = "";
  outcome.textContent = "";
  dialog.showModal();
}

// Returns the query and the body that the verb's route takes. A field that is left empty is left out.
function parts() {
  const given = (name) => fields[name].value || undefined;
  const reason = fields.reason.value.trim();
  switch (action.verb) {
    case "pause":
      return [{}, { Reason: reason, For: given("for") }];
    case "pin":
      return [{}, { Reason: reason, For: given("for"), Min: given("min"), Max: given("max") }];
    case "scale":
      return [{ count: given("count"), force: fields.force.checked }, { Meta: { reason } }];
    default:
      return [{ reason }, {}];
  }
}

// Returns the API's reply, or a sentence that says why there is none.
async function request(path) {
  const address = new URL(location.origin + path);
  // A browser folds the names "." and ".." away, which would leave the route of another job.
  if (address.pathname !== path.split("?")[0]) return FOLDED;
  const [query, body] = parts();
  for (const [name, value] of Object.entries(query)) address.searchParams.set(name, value);
  const headers = { "Content-Type": "application/json" };
  if (fields.token) {
    if (/[^ -~]/.test(fields.token.value)) return BAD_TOKEN;
    headers.Authorization = `Bearer ${fields.token.value.trim()}`;
  }
  try {
    const reply = await fetch(address, {
      method: "POST",
      headers,
      body: JSON.stringify(body),
      redirect: "manual",
      referrerPolicy: "same-origin", // Under the page's own policy, some browsers send no origin.
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (reply.type === "opaqueredirect") return MOVED;
    if (reply.ok) return await reply.json();
    return sentence((await reply.text()).trim() || `the server answers with status ${reply.status}`);
  } catch {
    return NO_ANSWER;
  }
}

function inWords(call, reply) {
  if (reply.Draining) return reply.Draining;
  if (reply.Ended === 0) return "It had ended already.";
  const stillPaused = action.verb === "unpause" && reply.StillPaused ? "A wider pause still covers it." : "";
  return [call.done, reply.Waits, stillPaused].filter(Boolean).join(" ");
}

async function send(event) {
  event.preventDefault();
  const call = action.calls[fields.call.selectedIndex];
  if (isSending || !call) return;
  setSending(true);
  refusal.textContent = "";
  const reply = await request(call.path);
  setSending(false);
  if (reply === MOVED) return followTheLeader();
  if (typeof reply === "string") {
    if (!dialog.open) dialog.showModal();
    refusal.textContent = reply;
    refusal.scrollIntoView({ block: "nearest" });
    return;
  }
  dialog.close();
  outcome.textContent = inWords(call, reply);
  outcome.focus(); // The button that opened the form may be about to go.
  document.dispatchEvent(new Event("acted"));
}

// The button is not disabled, since it would lose the focus.
function setSending(isNow) {
  isSending = isNow;
  fields.send.ariaDisabled = String(isNow);
}

// A page may not call another server. The browser can go there, and takes the address's fragment along.
function followTheLeader() {
  const values = Object.fromEntries(DRAFT_FIELDS.map((name) => [name, fields[name].value]));
  const draft = JSON.stringify({ button: opener.dataset.key, values });
  history.replaceState(null, "", thisPage() + DRAFT + encodeURIComponent(draft));
  location.reload();
}

// Anyone can make such an address. So it picks only among the page's own buttons, and no key sends it unread.
function openDraft() {
  if (!location.hash.startsWith(DRAFT)) return;
  const written = location.hash.slice(DRAFT.length);
  history.replaceState(null, "", thisPage());
  let draft;
  try {
    draft = JSON.parse(decodeURIComponent(written));
  } catch {
    return;
  }
  const button = [...document.querySelectorAll("[data-action]")].find((one) => one.dataset.key === draft?.button);
  if (!button) {
    outcome.textContent = "Another server leads now, and nothing was done.";
    return;
  }
  open(button);
  for (const name of DRAFT_FIELDS) fields[name].value = draft.values?.[name] ?? "";
  refusal.textContent = MOVED;
  refusal.focus();
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (button && !isSending) open(button);
});
form.addEventListener("submit", send);
fields.cancel.addEventListener("click", () => dialog.close());
openDraft();
