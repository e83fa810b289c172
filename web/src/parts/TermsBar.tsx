import { gib, sentence } from "../format";
import { termColour } from "../palette";

/** Memory terms side by side, on a track that stands for `fullBytes`. */
export function TermsBar(props: { terms: { name: string; bytes: number }[]; fullBytes: number }) {
  return (
    <div class="terms-bar">
      {props.terms.map(({ name, bytes }) => (
        <span
          key={name}
          title={`${sentence(name)}: ${gib(bytes)}`}
          style={{ width: `${(100 * bytes) / props.fullBytes}%`, background: termColour(name) }}
        />
      ))}
    </div>
  );
}
