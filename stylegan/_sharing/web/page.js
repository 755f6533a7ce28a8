// The controls, and the loop that keeps the pictures up to date with them. `latent` comes from seeds.js.

const MAX_SEED = 2 ** 32 - 1;
const MORPH_MS = 3000;

const byId = (id) => document.getElementById(id);
const model = JSON.parse(byId("model").textContent);
const picture = byId("picture");
const brief = (number) => String(Number(number.toPrecision(4)));

let ort, mapping, synthesis;
let shown; // The network's output for the large picture, in CHW order.
let isStale = false, isDrawing = false;
let playStart = null; // While the morph plays, the time at which it was, or would have been, at 0.

function say(text, hasFailed = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("failed", hasFailed);
}

/** A labelled control at the end of `parent`. Names come from the data, so they are only ever set as text. */
function addControl(parent, name, tag, properties = {}) {
  const make = (kind, values) => Object.assign(document.createElement(kind), values);
  const id = `control-${document.querySelectorAll(".row").length}`;
  const control = make(tag, { id, ...properties });
  const row = parent.appendChild(make("div", { className: "row" }));
  row.append(make("label", { htmlFor: id, textContent: name }), control);
  return control;
}

function addSlider(parent, name, min, max, step, value) {
  const slider = addControl(parent, name, "input", { type: "range", min, max, step, value });
  const output = slider.parentNode.appendChild(document.createElement("output"));
  (slider.oninput = () => (output.value = brief(slider.valueAsNumber)))();
  return slider;
}

/** Adds the control of one attribute, and returns a function that gives its part of the label vector. */
function addAttribute(parent, attribute) {
  const { name, classes, vector, min, max, mean, std } = attribute;
  if (classes) {
    const menu = addControl(parent, name, "select");
    for (const text of classes) menu.add(new Option(text));
    return () => classes.map((_, index) => Number(index === menu.selectedIndex));
  }
  if (vector) {
    const field = addControl(parent, name, "input", { value: vector });
    return () => {
      const numbers = field.value.split(",").map((text) => (text.trim() ? Math.fround(text) : NaN));
      if (numbers.length === model.cDim && numbers.every(Number.isFinite)) return numbers;
      throw new RangeError(`A label is ${model.cDim} numbers, with commas between them.`);
    };
  }
  const slider = addSlider(parent, name, min, max, "any", mean);
  return () => [(slider.valueAsNumber - mean) / std];
}

/** One end of the morph: a seed, a label, and the small picture of the two. */
class End {
  constructor(id, value) {
    const parent = byId(id).querySelector("div");
    this.canvas = byId(id).querySelector("canvas");
    this.seed = addControl(parent, "Seed", "input", { type: "number", min: 0, max: MAX_SEED, required: true, value });
    const button = this.seed.parentNode.appendChild(document.createElement("button"));
    button.textContent = "Random";
    button.onclick = () => {
      this.seed.value = Math.floor(Math.random() * 1e6);
      redraw();
    };
    this.encoders = model.attributes.map((attribute) => addAttribute(parent, attribute));
  }

  /** Brings `w` up to date with the controls. */
  async map() {
    if (!this.seed.validity.valid) throw new RangeError(`A seed is a whole number from 0 to ${MAX_SEED}.`);
    const label = new Float32Array(model.cDim).fill(1); // A label of numbers alone ends in a constant 1.
    label.set(this.encoders.flatMap((encode) => encode()));
    const seed = this.seed.valueAsNumber, choice = `${seed} ${label}`;
    if (choice === this.choice) return;
    const inputs = { z: new ort.Tensor(latent(seed, model.zDim), [1, model.zDim]) };
    if (model.cDim) inputs.c = new ort.Tensor(label, [1, model.cDim]);
    this.w = (await mapping.run(inputs)).w;
    this.choice = choice;
  }

  /** The network's output for this end, which is also painted as its small picture. */
  async image(psi) {
    if (this.drawn?.w !== this.w || this.drawn.psi !== psi) {
      this.drawn = { w: this.w, psi, image: await synthesize(this.w.data, this.w.dims, psi) };
      paint(this.canvas, this.drawn.image);
    }
    return this.drawn.image;
  }
}

async function synthesize(styles, shape, psi) {
  const w = new ort.Tensor(styles.slice(), shape); // A copy, since the array is transferred to the worker.
  return (await synthesis.run({ w, truncation: new ort.Tensor(Float32Array.of(psi), [1]) })).image.data;
}

function paint(canvas, image) {
  const pixels = new ImageData(model.width, model.height), area = model.width * model.height;
  pixels.data.fill(255);
  const channels = { 2: [0, 0, 0, 1], 3: [0, 1, 2], 4: [0, 1, 2, 3] }[model.channels] ?? [0, 0, 0];
  channels.forEach((channel, place) => {
    for (let i = 0; i < area; i++) pixels.data[4 * i + place] = Math.floor(127.5 * image[channel * area + i] + 128);
  });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

async function drawFrame() {
  const start = performance.now();
  if (playStart !== null) {
    morph.value = (1 - Math.cos((Math.PI * (start - playStart)) / MORPH_MS)) / 2;
    morph.oninput();
  }
  const share = morph.valueAsNumber, psi = truncation.valueAsNumber;
  for (const end of ends) await end.map();
  const [from, to] = ends.map((end) => end.w);
  if (share === 0 || share === 1) shown = await ends[share].image(psi);
  else shown = await synthesize(from.data.map((value, i) => value + share * (to.data[i] - value)), from.dims, psi);
  paint(picture, shown);
  say(`${model.width} × ${model.height} pixels, drawn in ${Math.ceil(performance.now() - start)} ms.`);
  for (const end of ends) if (!isStale) await end.image(psi); // The small pictures wait while a slider is dragged.
}

/** One frame is drawn at a time. Whatever changes meanwhile goes into the next. */
async function redraw() {
  isStale = true;
  if (isDrawing) return;
  picture.ariaBusy = isDrawing = true;
  while (isStale || playStart !== null) {
    isStale = false;
    try {
      await drawFrame();
    } catch (error) {
      say(error instanceof RangeError ? error.message : `The model failed: ${error.message ?? error}`, true);
      setPlaying(false);
    }
    await new Promise(requestAnimationFrame);
  }
  picture.ariaBusy = isDrawing = false;
}

function setPlaying(isOn) {
  playStart = isOn ? performance.now() - (MORPH_MS * Math.acos(1 - 2 * morph.valueAsNumber)) / Math.PI : null;
  byId("play").textContent = isOn ? "Pause the morph" : "Play the morph";
}

function save() {
  Object.assign(document.createElement("a"), { href: picture.toDataURL(), download: "picture.png" }).click();
}

/** Tells what the greys mean and, under the pointer, a pixel's value in the units of the data. */
function showValues(event) {
  const sentences = model.channels > 4 ? [`This is the first of ${model.channels} channels.`] : [];
  if (model.valueRange) {
    const [low, high] = model.valueRange;
    sentences.push(`Black is ${low} and white is ${high}.`);
    if (event && shown) {
      const cell = (offset, extent, count) => Math.min(Math.max(Math.floor((offset / extent) * count), 0), count - 1);
      const x = cell(event.offsetX, picture.clientWidth, model.width);
      const y = cell(event.offsetY, picture.clientHeight, model.height);
      const values = (model.channels === 3 || model.channels === 4 ? [0, 1, 2] : [0]).map((channel) => {
        const share = (shown[(channel * model.height + y) * model.width + x] + 1) / 2;
        return brief(low + (high - low) * Math.min(Math.max(share, 0), 1));
      });
      sentences.push(`The pixel at ${x}, ${y} is ${values.join(", ")}.`);
    }
  }
  byId("values").textContent = sentences.join(" ");
}

async function download(name) {
  const response = await fetch(name);
  if (!response.ok) throw new Error(`Cannot load ${name}: the server answered ${response.status}.`);
  return new Uint8Array(await response.arrayBuffer());
}

async function load() {
  if (location.protocol === "file:") {
    throw new Error("Browsers let no page read files from a disk. Run `python -m http.server` in this folder.");
  }
  const folder = new URL(model.runtime, location.href).href;
  const runtime = import(`${folder}ort.wasm.min.mjs`).catch(() => {
    throw new Error(`Cannot load ONNX Runtime Web from ${folder}. Check the connection, or export with --web-runtime.`);
  });
  const [module, ...graphs] = await Promise.all([runtime, download("mapping.onnx"), download("synthesis.onnx")]);
  ort = module;
  Object.assign(ort.env.wasm, { wasmPaths: folder, proxy: true }); // In a worker, a slow frame does not freeze the page.
  mapping = await ort.InferenceSession.create(graphs[0]);
  synthesis = await ort.InferenceSession.create(graphs[1]);
}

for (const canvas of document.querySelectorAll("canvas")) {
  Object.assign(canvas, { width: model.width, height: model.height });
}
picture.classList.toggle("small", model.width <= 128);
const ends = [new End("from", 0), new End("to", 1)];
const morph = addSlider(byId("sliders"), "Morph", 0, 1, 0.001, 0);
const [leastPsi, mostPsi] = [Math.min(0, model.truncation), Math.max(1.5, model.truncation)];
const truncation = addSlider(byId("sliders"), "Truncation", leastPsi, mostPsi, 0.01, model.truncation);

morph.addEventListener("input", () => setPlaying(false));
byId("controls").addEventListener("input", redraw);
byId("play").onclick = () => {
  setPlaying(playStart === null);
  redraw();
};
byId("save").onclick = save;
picture.onpointermove = showValues;
picture.onpointerleave = () => showValues();
showValues();

try {
  await load();
  byId("controls").disabled = false;
  redraw();
} catch (error) {
  say(error.message ?? String(error), true);
}
