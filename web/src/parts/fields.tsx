import { useState } from "preact/hooks";

interface Field {
  label: string;
  value: string;
  onChange: (value: string) => void;
}

/** Options are [value, label]. A value that is not among them is offered too. */
export function Select(props: Field & { options: [string, string][] }) {
  const known = props.options.some(([value]) => value === props.value);
  const options = known ? props.options : [[props.value, props.value], ...props.options];
  return (
    <label class="field">
      <span>{props.label}</span>
      <select
        aria-label={props.label}
        value={props.value}
        onChange={(event) => props.onChange(event.currentTarget.value)}
      >
        {options.map(([value, label]) => (
          <option key={value} value={value}>
            {label}
          </option>
        ))}
      </select>
    </label>
  );
}

export function Count(props: Field & { placeholder?: string }) {
  // What is being typed stays as it is, even where the value reads it differently.
  const [typed, setTyped] = useState<string>();
  return (
    <label class="field">
      <span>{props.label}</span>
      <input
        inputMode="numeric"
        value={typed ?? props.value}
        placeholder={props.placeholder}
        onBlur={() => setTyped(undefined)}
        onInput={({ currentTarget: { value } }) => {
          setTyped(value);
          props.onChange(value.trim());
        }}
      />
    </label>
  );
}

export function plain(values: string[]): [string, string][] {
  return values.map((value) => [value, value]);
}
