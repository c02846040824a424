// Four draggable handles on the example image, which mark a rectangle on the plane to rectify.

import { $, clamp } from "./ui.js";

const KEY_STEP_FRACTION = 0.004; // of the image's longer side
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class CornerHandles {
  #initialPoints = []; // flattened (x, y) of the four corners, in image pixels
  #movedPoints = [];
  #imageSize = [1, 1];

  /** `onMoved` is called when a handle is released at a new position. */
  constructor(root, onMoved) {
    this.frame = $(".frame", root);
    this.handles = [...root.querySelectorAll("button")];
    this.handles.forEach((handle, index) => {
      let hasMoved = false;
      /** Move this handle to its position in the flattened points `origin`, plus `offset` = [dx, dy] in pixels. */
      const moveBy = (origin, offset) => {
        const points = this.#points.map((value) => Math.max(0, Math.round(value)));
        offset.forEach((delta, axis) => {
          points[2 * index + axis] = clamp(Math.round(origin[2 * index + axis] + delta), 0, this.#imageSize[axis] - 1);
        });
        this.movedPoints = points;
        hasMoved = true;
        root.dispatchEvent(new Event("input"));
      };
      handle.onpointerdown = (downEvent) => {
        const [origin, scale] = [this.#points, this.#imageSize[0] / this.frame.clientWidth];
        handle.setPointerCapture(downEvent.pointerId);
        handle.onpointermove = ({ x, y }) => moveBy(origin, [(x - downEvent.x) * scale, (y - downEvent.y) * scale]);
      };
      handle.onkeydown = ({ key, shiftKey }) => {
        const step = Math.ceil(KEY_STEP_FRACTION * Math.max(...this.#imageSize)) * (shiftKey ? 5 : 1);
        if (key in ARROW_DIRECTIONS)
          moveBy(this.#points, [ARROW_DIRECTIONS[key][0] * step, ARROW_DIRECTIONS[key][1] * step]);
      };
      handle.onlostpointercapture = handle.onkeyup = () => {
        handle.onpointermove = null;
        if (hasMoved) onMoved();
        hasMoved = false;
      };
    });
  }

  /** Clear all corners, for a new image of this size. */
  reset({ width, height }) {
    this.#imageSize = [width, height];
    this.#movedPoints = [];
    this.frame.style.setProperty("--aspect", width / height);
    this.initialPoints = [];
  }

  /** Set the corners that are shown until the user moves a handle. */
  set initialPoints(points) {
    this.#initialPoints = points;
    this.#draw();
  }

  /** The corner coordinates set by the user; empty until a handle is moved. */
  get movedPoints() {
    return this.#movedPoints;
  }

  set movedPoints(points) {
    this.#movedPoints = points;
    this.#draw();
  }

  /** The displayed corners: the moved ones, or else the initial ones. */
  get #points() {
    return this.#movedPoints.length ? this.#movedPoints : this.#initialPoints;
  }

  /** Position the handles and their outline at the current corners. */
  #draw() {
    this.frame.classList.toggle("placed", this.#points.length > 0);
    const percents = this.#points.map((value, index) => (100 * (value + 0.5)) / this.#imageSize[index % 2]);
    $("polygon", this.frame).setAttribute("points", percents.join(" "));
    this.handles.forEach(({ style }, index) => {
      Object.assign(style, { left: `${percents[2 * index]}%`, top: `${percents[2 * index + 1]}%` });
    });
  }
}
