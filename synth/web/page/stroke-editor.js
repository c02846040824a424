// Records strokes and draws them over the photo. Strokes are vector shapes in image coordinates, which the server
// rasterizes, so the page allocates no full-size bitmap. `ink` is the stored key for a stroke's mask label.

import { $ } from "./ui.js";

const TOOLS = {
  brush: { shape: "line", ink: "hole" },
  rectangle: { shape: "area", ink: "hole" },
  lasso: { shape: "area", ink: "hole" },
  eraser: { shape: "line", ink: "none" },
  avoid: { shape: "line", ink: "avoid" },
  only: { shape: "line", ink: "only" },
  line: { shape: "line", ink: "lines", size: 3 },
};
const ERASER_LABELS = ["none", "original"];
const MIN_POINT_SPACING_PX = 1.5; // CSS pixels between the points of a stroke
const MIN_RADIUS_PX = 0.75; // so that a single click always covers a pixel
const BRUSH_SIZE_FACTOR = 1.2;

function getRectangleCorners([left, top], [right, bottom]) {
  return [
    [left, top],
    [right, top],
    [right, bottom],
    [left, bottom],
  ];
}

export class StrokeEditor {
  strokes = []; // acknowledged by the server
  pendingStrokes = []; // not yet acknowledged
  #activeStroke = null;
  #lastEndpoint = null; // where a Shift-click stroke starts
  #cursorPosition = null;
  #isPanning = false;

  /** `onStroke` receives each finished stroke. A stroke can begin only if `isReady()` is truthy. */
  constructor(viewer, onStroke, isReady) {
    Object.assign(this, { viewer, onStroke, isReady });
    viewer.addEventListener("frame", () => this.#draw());
    viewer.addEventListener("move", () => this.#cursorPosition && this.extendStroke(this.#cursorPosition));
    $(".toolbar").onchange = () => this.moveCursor(this.#cursorPosition);
    $("#size").oninput = () => this.moveCursor(this.#cursorPosition ?? viewer.center);
    $("#size").onpointerleave = $("#size").onblur = () => this.moveCursor(null);
    this.moveCursor(null);
  }

  /** The selected tool's name, or "pan" while the pan key is held. */
  get tool() {
    return this.#isPanning ? "pan" : $("[name=tool]:checked").value;
  }

  set tool(name) {
    $(`[name=tool][value=${name}]`).checked = true;
    this.moveCursor(this.#cursorPosition);
  }

  set panning(isHeld) {
    this.#isPanning = isHeld;
    this.moveCursor(this.#cursorPosition);
  }

  /** Enlarge (`direction` = 1) or shrink (-1) the brush by BRUSH_SIZE_FACTOR. */
  resizeBrush(direction) {
    const size = $("#size").valueAsNumber;
    $("#size").value = Math.round(size * BRUSH_SIZE_FACTOR ** direction);
    this.moveCursor(this.#cursorPosition);
  }

  /** Move the brush cursor to a stage `position`, or hide it if `position` is null. */
  moveCursor(position) {
    this.#cursorPosition = position;
    this.viewer.stage.classList.toggle("drawing", this.tool !== "pan");
    $("#brush-cursor").hidden = !position || TOOLS[this.tool]?.shape !== "line";
    const size = `${TOOLS[this.tool]?.size ?? $("#size").value}px`;
    if (position)
      Object.assign($("#brush-cursor").style, {
        left: `${position[0]}px`,
        top: `${position[1]}px`,
        width: size,
        height: size,
      });
  }

  /** Start a stroke if the tool draws, and return whether it did. A `straight` stroke continues from the last one. */
  beginStroke(position = this.#cursorPosition ?? this.viewer.center, { erasing = false, straight = false } = {}) {
    const tool = erasing ? "eraser" : this.tool;
    if (!TOOLS[tool] || !this.viewer.image || !this.isReady()) return false;
    const { shape, ink, size = $("#size").value } = TOOLS[tool];
    const [imageId, radius] = [this.viewer.image.id, Math.max(size / 2 / this.viewer.scale, MIN_RADIUS_PX)];
    const startPoints =
      straight && shape === "line" && this.#lastEndpoint?.imageId === imageId ? [this.#lastEndpoint.point] : [];
    const points = [...startPoints, this.viewer.toImageCoords(position)];
    this.#activeStroke = {
      shape,
      ink,
      radius,
      points,
      imageId,
      tool,
      straight: tool === "line" || (straight && shape === "line"),
    };
    this.moveCursor(position);
    this.#draw();
    return true;
  }

  /** Extend the active stroke, if any, to the stage `position`. A rectangle or straight line moves its end. */
  extendStroke(position) {
    if (!this.#activeStroke) return;
    const { points, tool, straight } = this.#activeStroke;
    const [point, last] = [this.viewer.toImageCoords(position), points.at(-1)];
    if (tool === "rectangle") this.#activeStroke.points = getRectangleCorners(points[0], point);
    else if (Math.hypot(point[0] - last[0], point[1] - last[1]) * this.viewer.scale < MIN_POINT_SPACING_PX) return;
    else if (straight) points[1] = point;
    else points.push(point);
    this.viewer.redraw();
  }

  /** End the active stroke, and pass it to `onStroke` if it has enough points for its shape. */
  finishStroke() {
    const stroke = this.#activeStroke;
    this.cancelStroke();
    if (!stroke) return;
    this.#lastEndpoint = { imageId: stroke.imageId, point: stroke.points.at(-1) };
    if (stroke.points.length >= (stroke.shape === "area" ? 3 : stroke.ink === "lines" ? 2 : 1)) this.onStroke(stroke);
  }

  /** Discard the active stroke. */
  cancelStroke() {
    this.#activeStroke = null;
    this.viewer.redraw();
  }

  /** Draw each label on a separate canvas, because the masks are independent. */
  #draw() {
    const allStrokes = [...this.strokes, ...this.pendingStrokes, this.#activeStroke].filter(Boolean);
    // Draw the eraser's trail, because an erased fill changes only after the server responds.
    if (this.#activeStroke?.ink === "none") allStrokes.push({ ...this.#activeStroke, ink: "trail" });
    for (const canvas of $("#stroke-layers").children) {
      const strokes = allStrokes.filter(({ ink }) => ink === canvas.dataset.ink || ERASER_LABELS.includes(ink));
      canvas.hidden = strokes.every(({ ink }) => ERASER_LABELS.includes(ink));
      if (!canvas.hidden) this.#drawLabelLayer(canvas, strokes);
    }
  }

  /** Redraw `canvas` with `strokes`, which are those of one label and the erasers, clipped to the image. */
  #drawLabelLayer(canvas, strokes) {
    const { x, y, scale, image } = this.viewer;
    const context = this.viewer.prepareCanvas(canvas);
    context.save();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.transform(scale, 0, 0, scale, x, y);
    context.beginPath();
    context.rect(0, 0, image.width, image.height);
    context.clip();
    context.lineCap = context.lineJoin = "round";
    context.fillStyle = context.strokeStyle = getComputedStyle(canvas).color;
    for (const { shape, ink, radius, points } of strokes) {
      context.globalCompositeOperation = ERASER_LABELS.includes(ink) ? "destination-out" : "source-over";
      context.beginPath();
      if (shape === "line" && points.length === 1) context.arc(...points[0], radius, 0, 2 * Math.PI);
      else for (const point of points) context.lineTo(...point);
      context.lineWidth = shape === "line" ? 2 * radius : 1 / scale;
      if (shape === "area" || points.length === 1) context.fill();
      if (points.length > 1) context.stroke();
    }
    context.restore();
  }
}
