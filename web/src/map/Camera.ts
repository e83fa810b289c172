import { select } from "d3-selection";
import "d3-transition";
import { zoom, zoomIdentity, zoomTransform } from "d3-zoom";
import { type Box, centre, type Point } from "./atlas";
import type { View } from "./Pen";

/** Pixels at each edge that controls cover. */
export interface Insets {
  top: number;
  right: number;
  bottom: number;
  left: number;
}

const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

/** Pans and zooms a canvas by drag, wheel and pinch, and on request. */
export class Camera {
  private readonly zoom = zoom<HTMLCanvasElement, unknown>().clickDistance(4);

  constructor(
    private readonly canvas: HTMLCanvasElement,
    onMove: () => void,
    onMovedByHand: () => void,
  ) {
    let moved = false;
    this.zoom
      .on("zoom", (event) => {
        moved = !!event.sourceEvent;
        onMove();
      })
      .on("start", () => (moved = false))
      .on("end", () => moved && onMovedByHand());
    select(canvas).call(this.zoom).on("dblclick.zoom", null);
  }

  stop() {
    this.zoom.on("start zoom end", null);
  }

  get view(): View {
    const { k, x, y } = zoomTransform(this.canvas);
    const { clientWidth, clientHeight } = this.canvas;
    return { scale: k, x: -x / k, y: -y / k, width: clientWidth / k, height: clientHeight / k };
  }

  pointAt(event: MouseEvent): Point {
    const [x, y] = zoomTransform(this.canvas).invert([event.offsetX, event.offsetY]);
    return { x, y };
  }

  limit(bounds: Box, maxScale: number) {
    this.zoom.scaleExtent([Math.min(this.scaleFor(bounds) / 2, 0.3), maxScale]);
  }

  zoomBy(factor: number) {
    this.zoom.scaleBy(select(this.canvas).interrupt(), factor);
  }

  /** Brings `box` to the middle of what the insets leave, at no more than `maxScale`. */
  show(box: Box, maxScale: number, insets: Insets, animate: boolean) {
    const scale = Math.min(this.scaleFor(box, insets), maxScale);
    const { x, y } = centre(box);
    const shift = { x: (insets.right - insets.left) / 2, y: (insets.bottom - insets.top) / 2 };
    this.lookAt({ x: x + shift.x / scale, y: y + shift.y / scale }, scale, animate);
  }

  lookAt({ x, y }: Point, scale: number, animate: boolean) {
    const { clientWidth, clientHeight } = this.canvas;
    const transform = zoomIdentity
      .translate(clientWidth / 2, clientHeight / 2)
      .scale(scale)
      .translate(-x, -y);
    const canvas = select(this.canvas).interrupt();
    if (animate && !reducedMotion.matches)
      canvas.transition().duration(450).call(this.zoom.transform, transform);
    else canvas.call(this.zoom.transform, transform);
  }

  private scaleFor(box: Box, insets: Insets = { top: 0, right: 0, bottom: 0, left: 0 }): number {
    const width = Math.max(this.canvas.clientWidth - insets.left - insets.right, 80);
    const height = Math.max(this.canvas.clientHeight - insets.top - insets.bottom, 80);
    return Math.min(width / box.width, height / box.height);
  }
}
