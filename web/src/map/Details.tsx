import { api, useCall } from "../api";
import { gib, sentence, volume } from "../format";
import type { SceneLink, TargetDescription } from "../gen/extender/v1/scene_pb";
import { termColour, TRAFFIC } from "../palette";
import { Icon } from "../parts/Icon";
import { Answered, Notice } from "../parts/states";
import { Swatch } from "../parts/Swatch";
import { TermsBar } from "../parts/TermsBar";
import { address, setParams } from "../route";
import { type Atlas, type Place, rackTitle, targetOf } from "./atlas";
import type { Source } from "./SceneMap";
import { Dashes } from "./Traffic";

const MOST_LINKS = 8;

export function Details({ atlas, source, place }: { atlas: Atlas; source: Source; place: Place }) {
  const target = { kind: place.kind, id: place.id };
  const call = useCall((options) => api.describeTarget({ source, target }, options), [atlas]);
  const holder = atlas.holder(place);
  const links = atlas.linksOf(place).slice(0, MOST_LINKS);
  return (
    <aside class="details floating" aria-label="Details" aria-live="polite">
      <button
        class="icon close"
        aria-label="Close the details"
        onClick={() => setParams({ target: "" })}
      >
        <Icon name="close" />
      </button>
      {holder && (
        <button
          class="link small up"
          onClick={() => setParams({ target: targetOf(holder), at: "" })}
        >
          {holder.kind === "rack" ? rackTitle(holder.id) : holder.id}
        </button>
      )}
      <Answered call={call} what="details">
        {({ description }) =>
          description ? <Description {...description} /> : <p>It is no longer in the scene.</p>
        }
      </Answered>
      {links.length > 0 && <h3>Heaviest links</h3>}
      {links.map((link) => (
        <button class="row" onClick={() => setParams({ target: `link:${link.id}` })}>
          <Dashes traffic={link.traffic} />
          <span class="grow">
            {TRAFFIC[link.traffic].label} <span class="faint">{otherEnd(link, place)}</span>
          </span>
          <span class="figure">{volume(link.bytesPerStep)}</span>
        </button>
      ))}
    </aside>
  );
}

function otherEnd(link: SceneLink, place: Place): string {
  const other = link.id
    .split(":")
    .slice(2)
    .find((end) => end !== place.id);
  return other ? `to ${rackTitle(other)}` : `over ${link.transport}`;
}

function Description(description: TargetDescription) {
  const terms = description.memoryTerms.filter((term) => term.bytes > 0);
  const need = terms.reduce((sum, term) => sum + term.bytes, 0);
  return (
    <>
      <h2>{description.title}</h2>
      <p class="faint">{description.subtitle}</p>
      {description.warnings.map((warning) => (
        <Notice severity="warning">{sentence(warning)}</Notice>
      ))}
      <dl>
        {description.metrics.map(({ label, value }) => (
          <div>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      {terms.length > 0 && (
        <>
          <h3>Predicted peak, {gib(need)}</h3>
          <TermsBar terms={terms} fullBytes={Math.max(need, description.usableBytes)} />
          <dl class="terms">
            {terms.map(({ name, bytes }) => (
              <div>
                <dt>
                  <Swatch colour={termColour(name)} /> {sentence(name)}
                </dt>
                <dd>{gib(bytes)}</dd>
              </div>
            ))}
          </dl>
        </>
      )}
      {description.holders.length > 0 && <h3>Held by</h3>}
      {description.holders.map(({ pod, job, share }) => (
        <p class="holder">
          {job ? (
            <a href={address("cluster", { job })}>{pod}</a>
          ) : (
            pod || "Something other than a pod"
          )}
          <span class="faint small">{share}</span>
        </p>
      ))}
    </>
  );
}
