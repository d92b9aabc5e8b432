// Adds live updates and logs, the viewer's own times, previews and questions.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// The server has escaped all text, and a template runs nothing.
function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  showOwnTimes(template.content);
  return template.content;
}

function showOwnTimes(root) {
  for (const element of all("time[datetime]", root)) {
    const at = new Date(element.dateTime);
    const own = new Date(at - at.getTimezoneOffset() * 60000).toISOString().slice(0, 19).replace("T", " ");
    if (element.dataset.short) {
      element.textContent = element.dataset.short === "day" ? own.slice(5, 10) : own.slice(11, 16);
    } else if (!element.textContent.startsWith(own)) {
      const label = document.documentElement.lang === "en" ? "your time" : "本地时间";
      element.append(Object.assign(document.createElement("small"), { textContent: `${own} ${label}` }));
    }
  }
}

function isInUse(region) {
  const selection = getSelection();
  const hasSelection = !selection.isCollapsed && region.contains(selection.anchorNode);
  return hasSelection || region.querySelector(":checked, :focus-visible, details[open]");
}

// A tab that is out of sight gives its connections back, as a browser has only six for a host.
function follow(address, onMessage) {
  let source;
  const stale = document.getElementById("stale");
  const update = () => {
    source?.close();
    if (document.hidden) return;
    source = new EventSource(address);
    source.onopen = () => (stale.hidden = true);
    source.onerror = () => (stale.hidden = false);
    source.onmessage = (event) => onMessage(parse(event.data));
  };
  document.addEventListener("visibilitychange", update);
  update();
}

function keepLive() {
  let latest = [];
  const show = () => {
    latest = latest.filter((fresh) => {
      const shown = document.getElementById(fresh.id);
      if (shown && isInUse(shown)) return true;
      if (shown && shown.innerHTML !== fresh.innerHTML) shown.replaceChildren(...fresh.childNodes);
      return false;
    });
  };
  setInterval(show, 1000);
  follow(location.pathname + location.search, (page) => {
    latest = all("[data-live]", page);
    show();
  });
}

function followLog(log) {
  const [ends, bars] = [new Map(), new Map()];
  let last;
  const label = (text) => log.append(Object.assign(document.createElement("b"), { textContent: text }));
  follow(log.dataset.follow, (pieces) => {
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    for (const piece of all("[data-source]", pieces)) {
      const { source, from, to } = piece.dataset;
      if (!from) {
        bars.delete(source);
        bars.set(source, piece);
      } else if (Number(from) >= (ends.get(source) ?? 0)) {
        if (source !== last) label(source);
        if (Number(from) > (ends.get(source) ?? 0)) label(`… ${from - (ends.get(source) ?? 0)} B …`);
        ends.set(source, Number(to));
        last = source;
        log.append(piece);
      }
    }
    document.getElementById("progress").replaceChildren(...[...bars.values()].slice(-8));
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  });
}

function previewWhileTyping(editor) {
  let [timer, round] = [0, 0];
  const preview = async () => {
    const own = ++round;
    const body = new URLSearchParams(new FormData(editor.closest("form")));
    const response = await fetch(editor.dataset.preview, { method: "POST", body });
    const parts = parse(await response.text());
    if (own !== round || !response.ok || response.redirected) return;
    for (const part of [...parts.children]) document.getElementById(part.id)?.replaceChildren(...part.childNodes);
  };
  editor.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(preview, 200);
  });
}

document.addEventListener("click", (event) => {
  const { target } = event;
  const question = target.closest("[data-confirm]")?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  if (target.matches("[data-all]")) for (const box of all("td.tick input", target.closest("table"))) box.checked = target.checked;
  if (target.matches("[data-back]") && history.length > 1) {
    event.preventDefault();
    history.back();
  }
  for (const drawer of all(".drawer[open]")) if (!drawer.contains(target)) drawer.open = false;
});

// A refusal stands by the fields, which keep what was typed.
async function sendInPlace(form, button, fields) {
  const body = new URLSearchParams(new FormData(form, button));
  const request = { method: "POST", body, headers: { "X-Requested-With": "fetch" } };
  let why;
  try {
    const response = await fetch(form.getAttribute("action"), request);
    if (response.headers.has("Location")) return location.assign(response.headers.get("Location"));
    const text = await response.text();
    const page = parse(text);
    if (response.ok) return document.querySelector("main").replaceWith(page.querySelector("main"));
    why = page.querySelector(".banner.bad")?.textContent ?? text;
  } catch (error) {
    why = error.message;
  }
  fields.querySelector(".banner")?.remove();
  fields.prepend(Object.assign(document.createElement("p"), { className: "banner bad", role: "alert", textContent: why }));
  delete form.dataset.sent;
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  // A second click must not make a second run.
  if (form.dataset.sent) return event.preventDefault();
  form.dataset.sent = "yes";
  const fields = submitter?.closest(".drawer > div, div.filters");
  if (!fields) return;
  event.preventDefault();
  sendInPlace(form, submitter, fields);
});
addEventListener("pageshow", () => all("form").forEach((form) => delete form.dataset.sent));

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") for (const drawer of all(".drawer[open]")) drawer.open = false;
  const search = document.querySelector("[role=search] input");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

showOwnTimes(document);
if (document.querySelector("[data-live]")) keepLive();
all("[data-follow]").forEach(followLog);
all("[data-preview]").forEach(previewWhileTyping);
