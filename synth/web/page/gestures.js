// Maps mouse, pen, touch and keyboard input to panning, zooming and, given a stroke editor, strokes.

import { ZOOM_STEP } from "./viewer.js";

const PEN_ERASER_BUTTON = 32; // in PointerEvent.buttons
const WHEEL_ZOOM_RATE = 0.002; // per scrolled pixel
const PINCH_ZOOM_RATE = 0.01; // a trackpad's pinch comes as small Ctrl+wheel steps
const MAX_WHEEL_LOG_ZOOM = 0.3;
const WHEEL_LINE_HEIGHT_PX = 30;
const KEY_PAN_STEP_PX = 12;

/** Attach pointer and wheel handlers that pan and zoom `viewer`, and draw with `strokeEditor` if given. */
export function listenForGestures(viewer, strokeEditor = null) {
  const { stage } = viewer;
  const activePointers = new Map(); // pointer ID to stage position
  let strokeStartEvent = null;

  /** Return the [x, y] of `event` relative to the stage, in CSS pixels. */
  const getPosition = (event) => {
    const { left, top } = stage.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };

  /** Return the midpoint and distance of the first two active pointers; the distance is 0 for one pointer. */
  const measurePinch = () => {
    const [a, b = a] = activePointers.values();
    return { center: [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2], distance: Math.hypot(a[0] - b[0], a[1] - b[1]) };
  };

  stage.onpointerdown = (event) => {
    if (strokeStartEvent?.pointerType === "pen") return; // palm rejection
    if (event.pointerType === "pen") activePointers.clear();
    stage.setPointerCapture(event.pointerId);
    activePointers.set(event.pointerId, getPosition(event));
    const erasing = Boolean(event.buttons & PEN_ERASER_BUTTON);
    strokeEditor?.cancelStroke(); // a second finger makes it a pinch
    const startsStroke = activePointers.size === 1 && (event.button === 0 || erasing);
    strokeStartEvent =
      startsStroke && strokeEditor?.beginStroke(getPosition(event), { erasing, straight: event.shiftKey })
        ? event
        : null;
  };

  stage.onpointermove = (event) => {
    strokeEditor?.moveCursor(event.pointerType === "touch" ? null : getPosition(event));
    if (!activePointers.has(event.pointerId)) return;
    const before = measurePinch();
    activePointers.set(event.pointerId, getPosition(event));
    if (strokeStartEvent) {
      for (const sample of [...(event.getCoalescedEvents?.() ?? []), event])
        strokeEditor.extendStroke(getPosition(sample));
      return;
    }
    const after = measurePinch();
    viewer.pan(after.center[0] - before.center[0], after.center[1] - before.center[1]);
    if (before.distance && after.distance) viewer.zoom(after.distance / before.distance, after.center);
  };

  stage.onpointerup = stage.onpointercancel = (event) => {
    if (!activePointers.delete(event.pointerId) || !strokeStartEvent) return;
    strokeStartEvent = null;
    if (event.type === "pointerup") strokeEditor.finishStroke();
    else strokeEditor.cancelStroke();
  };

  stage.onpointerleave = () => strokeEditor?.moveCursor(null);
  stage.oncontextmenu = (event) => event.preventDefault(); // the right button pans

  const onWheel = (event) => {
    event.preventDefault();
    const deltaPx = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : WHEEL_LINE_HEIGHT_PX);
    const step = Math.min(Math.abs(deltaPx) * (event.ctrlKey ? PINCH_ZOOM_RATE : WHEEL_ZOOM_RATE), MAX_WHEEL_LOG_ZOOM);
    viewer.zoom(Math.exp(-Math.sign(deltaPx) * step), getPosition(event));
  };
  stage.addEventListener("wheel", onWheel, { passive: false });
}

/** Return the pan and zoom actions of `viewer`, by lowercase key name. */
export function createViewShortcuts(viewer) {
  const createPanAction = (dx, dy) => (event) => {
    const step = KEY_PAN_STEP_PX * (event.shiftKey ? 5 : 1);
    viewer.pan(dx * step, dy * step);
  };
  return {
    "+": () => viewer.zoom(ZOOM_STEP),
    "=": () => viewer.zoom(ZOOM_STEP),
    "-": () => viewer.zoom(1 / ZOOM_STEP),
    0: () => viewer.fit(),
    arrowleft: createPanAction(1, 0),
    arrowright: createPanAction(-1, 0),
    arrowup: createPanAction(0, 1),
    arrowdown: createPanAction(0, -1),
  };
}
