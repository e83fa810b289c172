import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { Icon } from "../parts/Icon";
import { param, setParams } from "../route";
import { around, centre, type Place, targetOf, type Wire } from "./atlas";
import { Camera } from "./Camera";
import type { Colouring } from "./colouring";
import { Level, levelAt, Picture, wiresAt } from "./draw";
import { afterKey } from "./keyboard";
import { Pen } from "./Pen";

const CLOSEST_SCALE = { all: 1.2, rack: 1.2, node: 1.6, device: 2.4, link: 1.2 };
const DETAILS_WIDTH = 324;

interface Props {
  colouring: Colouring;
  wires: Wire[];
  selected?: Place;
}

export function Canvas(props: Props) {
  const element = useRef<HTMLCanvasElement>(null);
  const camera = useRef<Camera>(null);
  const hovered = useRef<Place>(undefined);
  const frame = useRef(0);
  const latest = useRef(props);
  latest.current = props;
  const { atlas, picked } = props.colouring;
  const { bounds, levelOfDetail } = atlas.scene;

  function paint() {
    const canvas = element.current!;
    const { colouring, wires, selected } = latest.current;
    const { view } = camera.current!;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    const context = canvas.getContext("2d")!;
    context.scale(devicePixelRatio, devicePixelRatio);
    const picture = new Picture(new Pen(context, view), colouring);
    picture.racks();
    picture.links(wires, [selected, hovered.current]);
    picture.ring(hovered.current, 1);
    picture.ring(selected, 2);
    // For tests and the benchmark, which cannot read a canvas.
    Object.assign(canvas.dataset, picture.drawn, { zoom: (view.scale * 100).toFixed(1) });
  }

  function repaint() {
    cancelAnimationFrame(frame.current);
    frame.current = requestAnimationFrame(paint);
  }

  /** Goes where the address says: to its position, or else to its target, its job or everything. */
  function follow(animate: boolean) {
    const { colouring, selected } = latest.current;
    const [x, y, zoom] = param("at").split(",").map(Number);
    if (zoom > 0 && Number.isFinite(x + y + zoom))
      return camera.current!.lookAt({ x, y }, zoom / 100, false);
    const jobNodes = colouring.picked ? colouring.atlas.nodesOf(colouring.picked) : [];
    const jobRacks = new Set(jobNodes.map((node) => node.rack));
    const racks = colouring.atlas.scene.racks.filter(
      (rack) => !jobRacks.size || jobRacks.has(rack.name),
    );
    const box = selected?.box ?? around(racks.map((rack) => rack.frame!));
    const insets = { top: 76, right: 36 + (selected ? DETAILS_WIDTH : 0), bottom: 62, left: 36 };
    camera.current!.show(box, CLOSEST_SCALE[selected?.kind ?? "all"], insets, animate);
  }

  function position(): string {
    const { view } = camera.current!;
    const { x, y } = centre(view);
    return `${Math.round(x)},${Math.round(y)},${+(view.scale * 100).toPrecision(3)}`;
  }

  function zoomBy(factor: number) {
    camera.current!.zoomBy(factor);
    setParams({ at: position() });
  }

  function placeAt(event: MouseEvent): Place | undefined {
    const { scale } = camera.current!.view;
    const level = levelAt(scale, levelOfDetail!);
    const point = camera.current!.pointAt(event);
    const place = atlas.at(point, Math.min(level, Level.Devices));
    if (place?.kind === "device" && level === Level.Details) return place;
    return atlas.linkNear(point, Math.max(3 / scale, 2.5), wiresAt(level, props.wires)) ?? place;
  }

  function hover(place?: Place) {
    if (targetOf(place) === targetOf(hovered.current)) return;
    hovered.current = place;
    element.current!.style.cursor = place ? "pointer" : "";
    repaint();
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const next = afterKey(event.key, atlas, props.selected);
    if (next !== null) setParams({ target: targetOf(next), at: "" });
    else if (event.key === "+" || event.key === "=") zoomBy(1.5);
    else if (event.key === "-") zoomBy(1 / 1.5);
    else if (event.key === "0") setParams({ target: "", at: "" });
    else return;
    event.preventDefault();
  }

  useLayoutEffect(() => {
    camera.current = new Camera(element.current!, repaint, () => setParams({ at: position() }));
    const observer = new ResizeObserver(() => follow(false));
    observer.observe(element.current!);
    document.fonts.load("1em Inter").then(() => element.current && repaint());
    return () => {
      observer.disconnect();
      camera.current!.stop();
      cancelAnimationFrame(frame.current);
    };
  }, []);
  useLayoutEffect(() => {
    camera.current!.limit(bounds!, levelOfDetail!.maxZoom / 100);
    follow(!!element.current!.dataset.zoom);
  }, [param("at"), targetOf(props.selected), picked?.name, bounds!.width, bounds!.height]);
  useEffect(repaint, [props.colouring, props.wires, props.selected]);

  return (
    <>
      <canvas
        ref={element}
        tabIndex={0}
        role="application"
        aria-label="Map. Arrow keys move, Enter goes in, Escape goes out, plus and minus zoom."
        onKeyDown={onKeyDown}
        onPointerMove={(event) => hover(event.buttons ? undefined : placeAt(event))}
        onPointerLeave={() => hover()}
        onClick={(event) => setParams({ target: targetOf(placeAt(event)), at: position() })}
        onDblClick={() => (props.selected ? setParams({ at: "" }) : zoomBy(2))}
      />
      <div class="zoom floating" role="group" aria-label="Zoom">
        <button class="icon" aria-label="Zoom out" onClick={() => zoomBy(1 / 1.5)}>
          <Icon name="minus" />
        </button>
        <button class="icon" aria-label="Zoom in" onClick={() => zoomBy(1.5)}>
          <Icon name="plus" />
        </button>
        <button
          class="icon"
          aria-label="Zoom to fit"
          onClick={() => setParams({ target: "", at: "" })}
        >
          <Icon name="fit" />
        </button>
      </div>
    </>
  );
}
