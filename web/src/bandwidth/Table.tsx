import type { ComponentChildren } from "preact";
import { number } from "../format";

/** The first `names` columns are text; the others are figures. A missing figure shows as "/". */
export function Table(props: { columns: string[]; rows: ComponentChildren[][]; names?: number }) {
  const align = (column: number) => (column < (props.names ?? 1) ? "" : "figure");
  return (
    <div class="table" tabIndex={props.rows.length > 8 ? 0 : undefined}>
      <table>
        <thead>
          <tr>
            {props.columns.map((title, column) => (
              <th class={align(column)}>{title}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {props.rows.map((row) => (
            <tr>
              {row.map((cell, column) => (
                <td class={align(column)}>
                  {typeof cell === "number" ? number(cell, 4) : (cell ?? "/")}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
