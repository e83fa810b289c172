import type { ComponentChildren } from "preact";
import type { Call } from "../api";
import { sentence } from "../format";
import { Icon, type IconName } from "./Icon";

export function Empty(props: { icon: IconName; title: string; children?: ComponentChildren }) {
  return (
    <div class="empty" role="status">
      <Icon name={props.icon} />
      <h2>{props.title}</h2>
      <p>{props.children}</p>
    </div>
  );
}

export function Loading({ what }: { what: string }) {
  return (
    <div class="empty" role="status">
      <span class="spinner" />
      <p>Loading {what}…</p>
    </div>
  );
}

/** `severity` is error, warning or info. */
export function Notice(props: { severity: string; children: ComponentChildren }) {
  const icon = props.severity === "error" || props.severity === "warning" ? props.severity : "info";
  return (
    <div class={`notice ${icon}`}>
      <Icon name={icon} />
      <div>{props.children}</div>
    </div>
  );
}

/** Shows a call's reply, and says when there is none yet or when it is out of date. */
export function Answered<Reply>(props: {
  call: Call<Reply>;
  what: string;
  children: (reply: Reply) => ComponentChildren;
}) {
  const { reply, failure } = props.call;
  if (failure?.refused) return <Notice severity="error">{sentence(failure.message)}</Notice>;
  if (!reply && !failure) return <Loading what={props.what} />;
  if (!reply) {
    return (
      <Empty icon="warning" title="Disconnected">
        {sentence(failure!.message)} Trying again…
      </Empty>
    );
  }
  return (
    <>
      {failure && (
        <Notice severity="warning">
          Disconnected, so this may be out of date. {sentence(failure.message)}
        </Notice>
      )}
      {props.children(reply)}
    </>
  );
}

export function VerdictBadge({ verdict }: { verdict: string }) {
  const icon = verdict === "FITS" ? "check" : verdict === "TIGHT" ? "warning" : "error";
  return (
    <span class={`badge ${icon}`}>
      <Icon name={icon} />
      {sentence(verdict.toLowerCase())}
    </span>
  );
}
