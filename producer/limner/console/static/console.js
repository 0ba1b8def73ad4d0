// Every page works without this script. It adds live updates, the estimate, the image picker, dropping and keys.

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** The element with this id on the page at `url`. */
async function fetchPart(id, url, options) {
  const response = await fetch(url, options);
  const part = new DOMParser().parseFromString(await response.text(), "text/html").getElementById(id);
  if (!part) throw Object.assign(new Error(response.statusText), { status: response.status });
  return part;
}

/** Makes `old` look like `fresh` in place, so that focus, selection and a click that is under way survive. */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  // A button must not turn into another under the pointer.
  if (old.nodeName === "FORM") return old.replaceWith(fresh);
  for (const { name } of [...old.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const children = [...fresh.childNodes];
  const ids = new Set(children.map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  children.forEach((child, at) => {
    const current = old.childNodes[at];
    if (current && (current.id || "") === (child.id || "")) morph(current, child);
    else old.insertBefore(child, current ?? null);
  });
  while (old.childNodes.length > children.length) old.lastChild.remove();
}

const samples = new Map();

/** Redis keeps a running count of what was sent. Its growth over the last minute is the quota in use. */
function showRates(root) {
  for (const cell of all("[data-sent]", root)) {
    const latest = { at: Date.now(), sent: Number(cell.dataset.sent) };
    const kept = [...(samples.get(cell.id) ?? []).filter(({ at }) => latest.at - at < 61_000), latest];
    samples.set(cell.id, kept);
    if (kept.length < 2) continue;
    const rate = Math.round((Math.max(0, latest.sent - kept[0].sent) * 60_000) / (latest.at - kept[0].at));
    one("span", cell).replaceWith(`${rate.toLocaleString("en")}/min`);
    one("meter", cell)?.setAttribute("value", rate);
  }
}

/** A region names the address of its next state. With no `every`, the server answers when there is news. */
async function follow(region) {
  showRates(region);
  while (region.dataset.live) {
    await pause(Number(region.dataset.every ?? 100));
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    try {
      const fresh = await fetchPart(region.id, region.dataset.live);
      showRates(fresh);
      morph(region, fresh);
      one("#offline").hidden = true;
    } catch ({ status }) {
      if (status >= 400 && status < 500) return location.reload();
      one("#offline").hidden = false;
      await pause(3000);
    }
  }
}

function estimateAsTyped(form) {
  let timer;
  let newest;
  async function estimate() {
    const body = new FormData();
    // Files are sent only to run. An estimate just needs to know that there will be an image.
    for (const [name, value] of new FormData(form)) body.append(name, value instanceof File ? value.name && "data:," : value);
    newest?.abort();
    const { signal } = (newest = new AbortController());
    try {
      morph(one("#estimate"), await fetchPart("estimate", form.dataset.estimate, { method: "POST", body, signal }));
    } catch {
      if (!signal.aborted) one("#estimate").textContent = "The cost could not be estimated.";
    }
  }
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(estimate, 200);
  });
  // The browser may have restored what was typed before.
  if (performance.getEntriesByType("navigation")[0]?.type !== "navigate") setTimeout(estimate, 200);
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
}

/** The text box is what the form sends; the thumbnails add to it, in the order of the clicks. */
function pickImages(field) {
  const [box, file, buttons] = [one("textarea", field), one("[type=file]", field), all(".picker button", field)];
  const single = field.dataset.images === "image";
  const chosen = () => box.value.split("\n").map((line) => line.trim()).filter(Boolean);
  const mark = () => buttons.forEach((button) => button.setAttribute("aria-pressed", chosen().includes(button.value)));
  for (const button of buttons) {
    button.addEventListener("click", () => {
      const others = single ? [] : chosen().filter((id) => id !== button.value);
      box.value = (chosen().includes(button.value) ? others : [...others, button.value]).join("\n");
      box.dispatchEvent(new Event("input", { bubbles: true }));
    });
  }
  box.addEventListener("input", () => {
    if (single) file.value = "";
    mark();
  });
  file.addEventListener("input", () => {
    if (single && file.files.length) box.value = "";
    mark();
  });
  addEventListener("pageshow", mark);
  mark();
}

/** The server refuses too, but a browser that is cut off while sending shows no reason. */
function limitFiles(form) {
  const inputs = all("[type=file]", form);
  const { maxBytes, maxFiles } = form.dataset;
  form.addEventListener("input", () => {
    const files = inputs.flatMap((input) => [...input.files]);
    const fits = files.length <= maxFiles && files.reduce((sum, file) => sum + file.size, 0) <= maxBytes;
    const message = `Send at most ${maxFiles} files and ${maxBytes >> 20} MiB at a time.`;
    for (const input of inputs) input.setCustomValidity(fits || !input.files.length ? "" : message);
  });
}

function uploadOnDrop(form) {
  const [input, curtain] = [one("[type=file]", form), one("#drop")];
  const words = input.previousElementSibling;
  const idle = words.textContent;
  form.addEventListener("input", () => input.files.length && form.requestSubmit());
  form.addEventListener("submit", () => (words.textContent = "Uploading…"));
  addEventListener("pageshow", () => (words.textContent = idle));
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    curtain.hidden = false;
  });
  // Dragging one of the page's own thumbnails would upload a small copy of it.
  addEventListener("dragstart", (event) => event.target.closest?.(".tiles") && event.preventDefault());
  curtain.addEventListener("dragleave", () => (curtain.hidden = true));
  addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    curtain.hidden = true;
    input.files = event.dataTransfer.files;
    input.dispatchEvent(new Event("input", { bubbles: true }));
  });
}

addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  all("[aria-keyshortcuts]").find((link) => link.getAttribute("aria-keyshortcuts") === event.key)?.click();
});
// The second half of a double click can land on the next page, where the same spot may hold a new Run button.
addEventListener("click", (event) => event.detail > 1 && event.target.type === "submit" && event.preventDefault());
// A browser cannot point at a mistake in a field that is folded away.
addEventListener("invalid", (event) => event.target.closest("details")?.setAttribute("open", ""), true);

all("[data-live]").forEach(follow);
all("[data-images]").forEach(pickImages);
all("[data-max-bytes]").forEach(limitFiles);
all("[data-estimate]").forEach(estimateAsTyped);
all("#upload").forEach(uploadOnDrop);
for (const link of all(".side [aria-current]")) link.parentNode.scrollLeft = link.offsetLeft - 48;
