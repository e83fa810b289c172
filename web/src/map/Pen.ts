import type { Box, Point } from "./atlas";

export interface View extends Box {
  /** Pixels to one unit of the scene. */
  scale: number;
}

interface Lettering {
  size: number;
  colour: string;
  weight?: number;
  align?: CanvasTextAlign;
  /** Longer text is cut, with an ellipsis. */
  room?: number;
}

/** Draws in screen pixels, so that edges stay crisp and text keeps its size at any zoom. */
export class Pen {
  private font = "";

  constructor(
    readonly context: CanvasRenderingContext2D,
    readonly view: View,
  ) {
    context.textBaseline = "middle";
    context.textRendering = "optimizeSpeed"; // without ligatures: names are shown as they are
  }

  point({ x, y }: Point): Point {
    const { view } = this;
    return { x: (x - view.x) * view.scale, y: (y - view.y) * view.scale };
  }

  box(box: Box): Box {
    const { x, y } = this.point(box);
    const [width, height] = [box.width, box.height].map((side) =>
      Math.max(Math.round(side * this.view.scale), 1),
    );
    return { x: Math.round(x), y: Math.round(y), width, height };
  }

  fill({ x, y, width, height }: Box, colour: string, radius = 0) {
    const { context } = this;
    context.fillStyle = colour;
    if (radius < 1.5) return context.fillRect(x, y, width, height);
    context.beginPath();
    context.roundRect(x, y, width, height, radius);
    context.fill();
  }

  outline({ x, y, width, height }: Box, colour: string, radius: number, line = 1, gap = 0) {
    const { context } = this;
    const out = gap + line / 2;
    context.strokeStyle = colour;
    context.lineWidth = line;
    context.beginPath();
    context.roundRect(x - out, y - out, width + 2 * out, height + 2 * out, radius + out);
    context.stroke();
  }

  /** Returns the width drawn. */
  text(text: string, x: number, y: number, lettering: Lettering): number {
    const { context } = this;
    const { size, colour, weight = 450, align = "left", room } = lettering;
    const font = `${weight} ${Math.round(size)}px Inter, system-ui, sans-serif`;
    if (font !== this.font) context.font = this.font = font;
    context.fillStyle = colour;
    context.textAlign = align;
    const width = room === undefined ? 0 : context.measureText(text).width;
    if (room !== undefined && width > room) {
      // The end of a name usually tells it from its neighbours.
      const kept = Math.floor((text.length * room) / width) - 2;
      if (kept < 3) return 0;
      text = `…${text.slice(-kept)}`;
    }
    context.fillText(text, x, y);
    return Math.min(width, room ?? 0);
  }
}
