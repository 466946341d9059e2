// The plots, as elements that draw whatever their `data-plot` holds. Arrays come as float64 in base64.
const AXIS_PX = 54, COMPRESS_ABOVE = 300;

const floats = (base64) => new Float64Array(Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)).buffer);
const known = (value) => (Number.isFinite(value) ? value : null);


// As a form takes it back: in the detector's zone, with the offset that makes it certain.
function written(t, zone) {
  const options = { timeZone: zone, timeZoneName: "longOffset" }, ms = Math.round(1000 * t);
  const [, clock, offset] = new Date(ms).toLocaleString("sv", options).match(/^(\S+ \S+) GMT(.*)$/);
  const fraction = ms % 1000 ? `.${String(ms % 1000).padStart(3, "0")}` : "";
  return clock + fraction + (zone === "UTC" ? "" : offset.replace("\u2212", "-") || "+00:00");
}

function extent(...lists) {
  const values = lists.flatMap((list) => [...list]).filter(Number.isFinite);
  return values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
}

// Paints in the plot's own units, clipped to its area.
function painter(u) {
  const { ctx, bbox } = u, px = devicePixelRatio;
  const x = (value) => u.valToPos(value, "x", true), y = (value) => u.valToPos(value, "y", true);
  const box = (colour, left, top, width, height) => {
    const from = Math.max(left, bbox.left), to = Math.min(left + width, bbox.left + bbox.width);
    ctx.fillStyle = colour;
    if (to > from) ctx.fillRect(from, top, to - from, height);
  };
  return {
    during(colour, start, end, height = bbox.height / px) {
      box(colour, x(start), bbox.top + bbox.height - height * px, Math.max(x(end) - x(start), px), height * px);
    },
    between: (colour, low, high) => box(colour, bbox.left, y(high), bbox.width, Math.max(y(low) - y(high), px)),
    bar(colour, at, low, high, width) {
      const pad = Math.min(width, 3) * px / 2;
      if (Number.isFinite(low)) box(colour, x(at) - width * px / 2, y(high) - pad, width * px, y(low) - y(high) + 2 * pad);
    },
  };
}

class Plots extends HTMLElement {
  static observedAttributes = ["data-plot"];
  charts = [];
  #shape = null;
  #axisPx = AXIS_PX;
  #resizing = new ResizeObserver(() => this.draw());
  #media = ["(prefers-color-scheme: dark)", "print"].map((query) => matchMedia(query));

  connectedCallback() {
    this.#resizing.observe(this);
    for (const media of this.#media) media.onchange = () => this.draw();
    this.draw();
  }

  disconnectedCallback() {
    this.#resizing.disconnect();
    for (const media of this.#media) media.onchange = null;
    this.#clear();
  }

  attributeChangedCallback() {
    this.draw();
  }

  colour(name) {
    return getComputedStyle(this).getPropertyValue(`--${name}`);
  }

  draw() {
    if (!this.isConnected || !this.clientWidth) return;
    this.given = JSON.parse(this.dataset.plot);
    this.panels = this.read(this.given);
    const shape = JSON.stringify([this.colour("text"), this.panels.map((own) => [own.name, own.compressed])]);
    if (shape !== this.#shape) {
      this.#clear();
      this.#shape = shape;
      this.charts = this.panels.map((_, i) => this.#chart(i));
    }
    const before = this.#axisPx;
    this.charts.forEach((chart, i) =>
      chart.batch(() => {
        chart.setSize({ width: this.clientWidth, height: this.panels[i].height });
        chart.setData(this.panels[i].data);
      }),
    );
    if (this.#axisPx !== before) for (const chart of this.charts) chart.redraw(false, true);
  }

  // All panels take the widest one's y axis, since they share the times under the last.
  #fit(labels) {
    return (this.#axisPx = Math.max(this.#axisPx, ...labels.map((own) => 12 + 6.2 * own.length)));
  }

  #clear() {
    for (const chart of this.charts) chart.destroy();
    this.replaceChildren();
    [this.charts, this.#shape] = [[], null];
  }

  #chart(i) {
    const panel = () => this.panels[i], { name, compressed, height, data, series, xAxis } = panel();
    const figure = this.appendChild(document.createElement("figure"));
    const caption = figure.appendChild(document.createElement("figcaption"));
    const [title, readout] = ["b", "span"].map((tag) => caption.appendChild(document.createElement(tag)));
    title.textContent = name && name + (compressed ? " (compressed scale)" : "");
    const axis = { stroke: this.colour("muted"), font: `11px ${this.colour("font")}`, ticks: { show: false }, gap: 4 };
    const grid = { stroke: this.colour("grid"), width: 1 };
    const options = {
      width: this.clientWidth,
      height,
      padding: [6, 16, xAxis ? 0 : 6, 0],
      legend: { show: false },
      tzDate: (t) => uPlot.tzDate(new Date(1000 * t), this.given.zone),
      cursor: { y: false, points: { show: false }, drag: { x: false, y: false }, sync: { key: this.id }, bind: { dblclick: () => null } },
      scales: {
        x: { time: this.isTime, range: () => panel().x },
        y: { distr: compressed ? 4 : 1, range: () => (compressed ? uPlot.rangeAsinh(...panel().y, 10, false) : uPlot.rangeNum(...panel().y, 0.08, true)) },
      },
      axes: [
        { ...axis, grid, space: Math.min(this.clientWidth / 7, 80), size: xAxis ? 36 : 0, values: () => [], ...xAxis },
        { ...axis, grid: { ...grid, show: !compressed }, space: 24, size: (_, shown) => this.#fit(shown ?? []), values: (_, ticks) => ticks.map((own) => (own == null ? "" : String(Number(own.toPrecision(12))))) },
      ],
      series: [{}, ...series.map((own) => ({ points: { show: false }, ...own }))],
      hooks: {
        drawAxes: [(u) => panel().under(painter(u))],
        draw: [(u) => panel().over?.(painter(u))],
        setCursor: [(u) => (readout.textContent = panel().says(u.cursor.idx))],
        setData: [(u) => (readout.textContent = panel().says(u.cursor.idx))],
      },
    };
    const chart = new uPlot(options, data, figure);
    chart.root.setAttribute("role", "img");
    chart.root.setAttribute("aria-label", `A plot of ${name || "the scores"}`);
    return chart;
  }

  thresholdLine() {
    return { stroke: this.colour("text"), width: 1, dash: [5, 4], paths: uPlot.paths.stepped({ align: 1 }) };
  }
}

// The newest scores of all sources, in order of arrival.
class RecentPlot extends Plots {
  isTime = false;

  read({ recent, zone }) {
    const [t, score, detected] = [recent.t, recent.score, recent.detected].map(floats);
    const y = extent(score, [recent.threshold]), colours = ["line", "bad"].map((name) => this.colour(name));
    const clock = (i) => (Number.isInteger(i) && i in t ? written(Math.floor(t[i]), zone).slice(11, 19) : "");
    this.clock = clock;
    return [{
      name: "",
      height: 220,
      compressed: y[1] - y[0] > COMPRESS_ABOVE,
      x: [-1, t.length],
      y,
      data: [[-1, ...t.keys(), t.length], Array(t.length + 2).fill(recent.threshold)],
      series: [this.thresholdLine()],
      xAxis: { size: 24, values: (_, ticks) => ticks.map(this.clock) },
      under: (paint) => score.forEach((value, i) => paint.bar(colours[detected[i]], i, value, value, 2.5)),
      says: (i) => (i - 1 in t && i ? `${clock(i - 1)} · ${near(score[i - 1], [0, 1])}` : ""),
    }];
  }
}

// One source's score and readings over time. Dragging across them fills in the form that `data-form` names.
class TimelinePlots extends Plots {
  isTime = true;
  #selection = null;

  constructor() {
    super();
    this.addEventListener("pointerdown", (event) => this.#drag(event));
  }

  select(stretch) {
    this.#selection = stretch;
    for (const chart of this.charts) chart.redraw(false);
  }

  #drag(down) {
    const form = document.getElementById(this.dataset.form);
    const chart = this.charts.find((own) => own.over === down.target);
    if (!form || !chart || down.button) return;
    const timeAt = ({ clientX }) => {
      const { left, width } = chart.over.getBoundingClientRect();
      return chart.posToVal(Math.min(Math.max(clientX - left, 0), width), "x");
    };
    const began = timeAt(down), dragging = new AbortController(), { signal } = dragging;
    const perSecond = chart.scales.x.max - chart.scales.x.min > 120 ? 1 : 1000;
    const moved = (event) => {
      if (Math.abs(event.clientX - down.clientX) < 4) return;
      const [start, end] = [began, timeAt(event)].sort((a, b) => a - b);
      this.select([Math.floor(start * perSecond) / perSecond, Math.ceil(end * perSecond) / perSecond]);
      [form.elements.from.value, form.elements.to.value] = this.#selection.map((t) => written(t, this.given.zone));
    };
    addEventListener("pointermove", moved, { signal });
    for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => dragging.abort(), { signal });
    form.oninput = ({ target }) => ["from", "to"].includes(target.name) && this.select(null);
  }

  read({ timeline, labels, zone }) {
    const t = floats(timeline.t), detected = floats(timeline.detected), threshold = floats(timeline.threshold);
    const steps = t.slice(1).map((own, i) => own - t[i]).sort();
    // Where each point stands for many samples, a few points far apart do not show their usual spacing.
    const step = Math.min(steps[steps.length >> 1] || 1, timeline.samples > t.length ? (timeline.end - timeline.start) / 50 || 1 : Infinity);
    // A line is broken where the samples stop for a while, by a point that has no value.
    const points = [...t.keys()].flatMap((i) => (t[i] - t[i - 1] > 8 * step ? [null, i] : [i]));
    const times = points.map((i, k) => (i === null ? t[points[k - 1]] + step : t[i]));
    const spread = (values) => points.map((i) => known(values[i]));
    const x = timeline.end > timeline.start ? [timeline.start, timeline.end] : [timeline.start - 1, timeline.end + 1];
    const width = Math.min(Math.max((this.clientWidth - AXIS_PX) * step / (x[1] - x[0]), 1.5), 4);
    const colour = Object.fromEntries(["line", "spread", "bad", "alarm", "range", "limit", "good", "fault", "chosen"].map((name) => [name, this.colour(name)]));
    const formats = [[86400, "{MMM} {D}", "\n{YYYY}"], [60, "{HH}:{mm}", "\n{MMM} {D}"], [1, "{HH}:{mm}:{ss}", "\n{MMM} {D}"], [0.001, "{mm}:{ss}.{fff}", "\n{MMM} {D}"]];
    const values = formats.map(([least, tick, more]) => [least, tick, more, null, least < 86400 ? more : null, null, null, null, 1]);

    return [{ name: "Score", ...timeline.score }, ...timeline.features].map((trace, row, all) => {
      const [least, mean, most] = [trace.least, trace.mean, trace.most].map(floats), isScore = row === 0;
      const y = extent(least, most, trace.normal ?? threshold), isLast = row === all.length - 1;
      return {
        name: trace.name,
        height: (isScore ? 160 : 86) + (isLast ? 30 : 0),
        compressed: isScore && y[1] - y[0] > COMPRESS_ABOVE,
        x,
        y,
        data: [times, spread(mean), ...(isScore ? [spread(threshold)] : [])],
        series: [{ stroke: colour.line, width: 1.25 }, ...(isScore ? [this.thresholdLine()] : [])],
        xAxis: isLast ? { values } : null,
        under: (paint) => {
          for (const [raised, cleared] of timeline.alarms) paint.during(colour.alarm, raised, cleared ?? x[1]);
          if (trace.normal) paint.between(colour.range, ...trace.normal);
          t.forEach((at, i) => paint.bar(colour.spread, at, least[i], most[i], width));
        },
        over: (paint) => {
          if (isScore) {
            t.forEach((at, i) => detected[i] && paint.bar(colour.bad, at, most[i], most[i], 3));
            for (const own of labels.toReversed()) paint.during(own.name ? colour.fault : colour.good, own.start, own.end, 5);
          }
          for (const edge of trace.normal ?? []) paint.between(colour.limit, edge, edge);
          if (this.#selection) paint.during(colour.chosen, ...this.#selection);
        },
        says: (k) => {
          const i = points[k];
          if (i == null) return trace.normal ? `normal ${trace.normal.map((own) => near(own, trace.normal)).join(" to ")}` : "";
          const [low, high] = [least[i], most[i]].map((own) => near(own, trace.normal ?? [0, 1]));
          return `${written(Math.floor(t[i]), zone).slice(5, 19)} · ${low === high ? low : `${low} to ${high}`}`;
        },
      };
    });
  }
}

// With enough digits to place it in a range, however far from zero that is.
function near(value, [low, high]) {
  const digits = high > low ? Math.ceil(Math.log10(Math.max(-low, high) / (high - low))) + 3 : 4;
  return Number.isFinite(value) ? String(Number(value.toPrecision(Math.min(Math.max(digits, 4), 15)))) : "no value";
}

customElements.define("recent-plot", RecentPlot);
customElements.define("timeline-plots", TimelinePlots);
