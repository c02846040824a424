// Tiled image viewer with zoom and pan. The canvas has the size of the stage, so frame cost is independent of image
// size.

import { TileCache } from "./tile-cache.js";
import { $, clamp } from "./ui.js";

const MAX_SCALE = 32;
const MAX_FIT_SCALE = 2;
const MIN_FIT_SCALE_FRACTION = 0.5;
const MIN_PIXELATED_SCALE = 4; // image smoothing is disabled from this scale
const MIN_VISIBLE_PX = 60; // CSS pixels of the image that cannot be panned out of view
const FIT_REPEAT_COUNT = 2;
const MIN_REPEAT_SIZE_PX = 48; // CSS pixels; smaller repeats would take thousands of draws
export const ZOOM_STEP = 1.4;

/** Emits "move" when the view changes, "frame" after each drawing, and "shown" once new layers are drawn. */
export class Viewer extends EventTarget {
  image = null;
  repeat = false;
  scale = 1; // CSS pixels per image pixel
  x = 0; // stage position of the image's top-left corner
  y = 0;
  #layers = [];
  #requestedLayers = [];
  #tileCache;
  #isFitted = true;
  #frameRequestId = 0;

  constructor(panel) {
    super();
    this.stage = $(".stage", panel);
    this.canvas = $(".image-canvas", panel);
    this.zoomLabel = $(".zoom .fit", panel);
    this.zoomLabel.onclick = () => this.fit();
    $(".zoom .in", panel).onclick = () => this.zoom(ZOOM_STEP);
    $(".zoom .out", panel).onclick = () => this.zoom(1 / ZOOM_STEP);
    new ResizeObserver(() => (this.#isFitted ? this.fit() : this.redraw())).observe(this.stage);
  }

  /** The stage's center [x, y], in CSS pixels. */
  get center() {
    return [this.stage.clientWidth / 2, this.stage.clientHeight / 2];
  }

  /** Display `image` with `layers`, switching atomically when all visible tiles have loaded. */
  async show(image, layers = []) {
    if (image.id !== this.image?.id) {
      const sameSize = image.width === this.image?.width && image.height === this.image?.height;
      this.image = image;
      this.#tileCache = new TileCache(image, () => this.redraw());
      this.#layers = null; // the previous frame stays visible meanwhile
      if (!sameSize) this.fit();
    }
    this.#requestedLayers = layers;
    await Promise.all(this.#findVisibleTiles(layers).map(({ tile }) => this.#tileCache.load(tile)));
    if (this.#requestedLayers !== layers) return;
    this.#layers = layers;
    this.#draw();
    this.dispatchEvent(new Event("shown"));
  }

  /** Return whether `layers` are the layers currently drawn. */
  isShowing(layers) {
    return String(layers.map(({ id }) => id)) === String(this.#layers?.map(({ id }) => id));
  }

  /** Convert a stage position in CSS pixels to image pixels. */
  toImageCoords([x, y]) {
    return [(x - this.x) / this.scale, (y - this.y) / this.scale];
  }

  /** Scale and center the image to fit the stage, also after resizes, until the next zoom or pan. */
  fit() {
    this.#isFitted = true;
    if (!this.image || !this.stage.clientWidth) return;
    const { left, top, width, height, scale } = this.#computeFitLayout();
    this.#setTransform(
      scale,
      left + (width - this.image.width * scale) / 2,
      top + (height - this.image.height * scale) / 2,
    );
  }

  /** Multiply the scale by `factor`, within its limits, keeping the stage position [x, y] fixed. */
  zoom(factor, [x, y] = this.center) {
    if (!this.image) return;
    const minScale = this.#computeFitLayout().scale * MIN_FIT_SCALE_FRACTION;
    const scale = clamp(this.scale * factor, minScale, Math.max(minScale, MAX_SCALE));
    this.#isFitted = false;
    this.#setTransform(scale, x - ((x - this.x) * scale) / this.scale, y - ((y - this.y) * scale) / this.scale);
  }

  /** Move the image by (dx, dy) CSS pixels. */
  pan(dx, dy) {
    if (!this.image) return;
    this.#isFitted = false;
    this.#setTransform(this.scale, this.x + dx, this.y + dy);
  }

  /** Schedule one drawing for the next animation frame. */
  redraw() {
    this.#frameRequestId ||= requestAnimationFrame(() => this.#draw());
  }

  /** Resize `canvas` to the stage in device pixels, and return its cleared context. */
  prepareCanvas(canvas) {
    const [width, height] = this.center.map((half) => Math.round(2 * half * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, width, height);
    return context;
  }

  /** Return the stage's content box and the scale at which the image fits in it. */
  #computeFitLayout() {
    const style = getComputedStyle(this.stage);
    const [left, top, right, bottom] = ["Left", "Top", "Right", "Bottom"].map((edge) =>
      parseFloat(style[`padding${edge}`]),
    );
    const width = Math.max(1, this.stage.clientWidth - left - right);
    const height = Math.max(1, this.stage.clientHeight - top - bottom);
    const fitScale = Math.min(width / this.image.width, height / this.image.height);
    return {
      left,
      top,
      width,
      height,
      scale: Math.min(this.repeat ? fitScale / FIT_REPEAT_COUNT : fitScale, MAX_FIT_SCALE),
    };
  }

  /** Set the scale and the image's stage position, clamped so that part of it stays visible, and redraw. */
  #setTransform(scale, x, y) {
    this.scale = scale;
    this.x = clamp(x, MIN_VISIBLE_PX - this.image.width * scale, this.stage.clientWidth - MIN_VISIBLE_PX);
    this.y = clamp(y, MIN_VISIBLE_PX - this.image.height * scale, this.stage.clientHeight - MIN_VISIBLE_PX);
    this.zoomLabel.textContent = `${Math.round(scale * 100)}%`;
    this.dispatchEvent(new Event("move"));
    this.redraw();
  }

  /** Return each visible tile with the (x, y) offset of the image repeat that it belongs to. */
  #findVisibleTiles(layers) {
    if (!this.stage.clientWidth) return [];
    const [left, top] = this.toImageCoords([0, 0]);
    const [right, bottom] = this.toImageCoords([this.stage.clientWidth, this.stage.clientHeight]);
    const getRepeatOffsets = (from, to, period) => {
      if (!this.repeat) return [0];
      const maxRepeatIndex = Math.ceil(((to - from) * this.scale) / MIN_REPEAT_SIZE_PX);
      const [first, last] = [from, to].map((edge) => clamp(Math.floor(edge / period), -maxRepeatIndex, maxRepeatIndex));
      return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * period);
    };
    const downscale = this.#tileCache.chooseDownscale(this.scale * devicePixelRatio);
    return getRepeatOffsets(top, bottom, this.image.height).flatMap((y) =>
      getRepeatOffsets(left, right, this.image.width).flatMap((x) =>
        [...this.#tileCache.iterateTiles([left - x, top - y, right - x, bottom - y], downscale, layers)].map(
          (tile) => ({
            tile,
            x,
            y,
          }),
        ),
      ),
    );
  }

  /** Convert `bbox` to [x, y, width, height] in integer device pixels, which avoids seams between tiles. */
  #toDeviceRect(bbox, x = 0, y = 0) {
    const [left, right] = [bbox[0], bbox[2]].map((edge) =>
      Math.round((this.x + (x + edge) * this.scale) * devicePixelRatio),
    );
    const [top, bottom] = [bbox[1], bbox[3]].map((edge) =>
      Math.round((this.y + (y + edge) * this.scale) * devicePixelRatio),
    );
    return [left, top, right - left, bottom - top];
  }

  /** Draw the visible tiles. Request the missing ones, and draw cached tiles of other scales in their place. */
  #draw() {
    cancelAnimationFrame(this.#frameRequestId);
    this.#frameRequestId = 0;
    if (!this.image || !this.#layers || !this.stage.clientWidth) return;
    const context = this.prepareCanvas(this.canvas);
    context.imageSmoothingEnabled = this.scale < MIN_PIXELATED_SCALE;
    if (this.image.alpha) context.fillStyle = createCheckerboard(context);
    const drawTile = (tile, x, y) => {
      const rect = this.#toDeviceRect(tile.bbox, x, y);
      if (this.image.alpha) context.fillRect(...rect);
      context.drawImage(this.#tileCache.getCached(tile), ...rect);
    };
    for (const { tile, x, y } of this.#findVisibleTiles(this.#layers)) {
      if (this.#tileCache.getCached(tile)) {
        drawTile(tile, x, y);
        continue;
      }
      this.#tileCache.requestTile(tile);
      context.save();
      context.beginPath();
      context.rect(...this.#toDeviceRect(tile.bbox, x, y));
      context.clip();
      for (const fallbackTile of this.#tileCache.findFallbackTiles(tile, this.#layers)) drawTile(fallbackTile, x, y);
      context.restore();
    }
    this.dispatchEvent(new Event("frame"));
  }
}

/** Return the canvas pattern that is drawn behind transparent pixels. */
function createCheckerboard(context) {
  const squareSize = Math.round(8 * devicePixelRatio);
  const patternContext = new OffscreenCanvas(2 * squareSize, 2 * squareSize).getContext("2d");
  patternContext.fillStyle = "#fff";
  patternContext.fillRect(0, 0, 2 * squareSize, 2 * squareSize);
  patternContext.fillStyle = "#ccc";
  patternContext.fillRect(0, 0, squareSize, squareSize);
  patternContext.fillRect(squareSize, squareSize, squareSize, squareSize);
  return context.createPattern(patternContext.canvas, "repeat");
}
