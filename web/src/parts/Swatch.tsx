import { inkOn } from "../palette";

export function Swatch({ colour, mark }: { colour: string; mark?: string }) {
  return (
    <span class="swatch" style={{ background: colour, color: inkOn(colour) }} aria-hidden="true">
      {mark}
    </span>
  );
}
