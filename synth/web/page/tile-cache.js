// LRU cache of square image tiles at power-of-two scales. A tile's key includes the layers that overlap it, so a fill
// fetches only the tiles that it changed, and undo and compare hit the cache.

import { fetchView } from "./api.js";

const TILE_SIZE_PX = 256;
const MAX_CACHED_TILES = 1200; // 300 MB; more than two 5K screens
const MAX_CONCURRENT_REQUESTS = 6; // a browser's connections to one server
const MAX_UPSCALE_OCTAVES = 0.25; // a finer tile is fetched beyond this magnification

const bboxesOverlap = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];

export class TileCache {
  #cache = new Map(); // key to bitmap, least recently used first
  #loading = new Map(); // key to promise

  /** `onLoad` is called after each tile of `image` has been fetched. */
  constructor(image, onLoad) {
    Object.assign(this, { image, onLoad });
    this.maxDownscale = 2 ** Math.max(0, Math.ceil(Math.log2(Math.max(image.width, image.height) / TILE_SIZE_PX)));
  }

  /** Return the power-of-two downscale factor for `scale` device pixels per image pixel. */
  chooseDownscale(scale) {
    return Math.min(this.maxDownscale, 2 ** Math.max(0, Math.floor(MAX_UPSCALE_OCTAVES - Math.log2(scale))));
  }

  /** Yield a descriptor of each tile that overlaps `bbox` at `downscale`, with the IDs of the `layers` over it. */
  *iterateTiles(bbox, downscale, layers) {
    const { width, height } = this.image;
    const span = TILE_SIZE_PX * downscale;
    const alignToGrid = (edge) => Math.max(0, Math.floor(edge / span)) * span;
    for (let top = alignToGrid(bbox[1]); top < Math.min(bbox[3], height); top += span) {
      for (let left = alignToGrid(bbox[0]); left < Math.min(bbox[2], width); left += span) {
        const tileBbox = [left, top, Math.min(left + span, width), Math.min(top + span, height)];
        const layerIds = layers
          .filter((layer) => layer.bboxes.some((layerBbox) => bboxesOverlap(layerBbox, tileBbox)))
          .map((layer) => layer.id);
        yield { bbox: tileBbox, downscale, layerIds, key: `${downscale}/${left}/${top}/${layerIds}` };
      }
    }
  }

  /** Return the tile's bitmap and mark it as recently used, or return undefined if it is not cached. */
  getCached({ key }) {
    const bitmap = this.#cache.get(key);
    if (this.#cache.delete(key)) this.#cache.set(key, bitmap);
    return bitmap;
  }

  /** Return cached tiles to draw until a tile loads: the nearest coarser level, then the next finer level. */
  findFallbackTiles({ bbox, downscale }, layers) {
    const findCachedTiles = (levelDownscale) =>
      [...this.iterateTiles(bbox, levelDownscale, layers)].filter(({ key }) => this.#cache.has(key));
    let coarser = [];
    for (
      let levelDownscale = downscale * 2;
      levelDownscale <= this.maxDownscale && !coarser.length;
      levelDownscale *= 2
    )
      coarser = findCachedTiles(levelDownscale);
    return downscale > 1 ? [...coarser, ...findCachedTiles(downscale / 2)] : coarser;
  }

  /** Load `tile` unless the request limit is reached, so that a fast pan leaves no backlog. */
  requestTile(tile) {
    if (this.#loading.size < MAX_CONCURRENT_REQUESTS) this.load(tile);
  }

  /** Return a promise that resolves when `tile` is cached, or null if it already is. */
  load(tile) {
    if (this.#cache.has(tile.key)) return null;
    if (!this.#loading.has(tile.key)) this.#loading.set(tile.key, this.#fetch(tile));
    return this.#loading.get(tile.key);
  }

  /** Fetch and cache a tile, evict the least recently used one if the cache is full, and call `onLoad`. */
  async #fetch({ key, layerIds, bbox, downscale }) {
    try {
      this.#cache.set(key, await fetchView(this.image.id, layerIds, bbox, downscale));
    } finally {
      this.#loading.delete(key);
    }
    if (this.#cache.size > MAX_CACHED_TILES) {
      const [oldestKey, bitmap] = this.#cache.entries().next().value;
      this.#cache.delete(oldestKey);
      bitmap.close();
    }
    this.onLoad();
  }
}
