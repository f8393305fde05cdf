import * as React from 'react';

import { Foreign, Gpu, Telemetry } from '../api/client';
import { colourOf, formatSize, percent } from '../format';
import { usageOf } from '../store';
import { Message } from './Message';

interface Props {
  gpu: Gpu;
  /** Others' parts are labelled with their names. */
  user?: string;
  telemetry?: Telemetry;
  /** The share that the launch form's kernel would get here. */
  proposed?: number;
}

interface Part {
  key: string;
  share: number;
  label: string;
  summary: string;
  /** Without one it is drawn as foreign. */
  colour?: string;
  /** How much of its memory is really in use, from 0 to 1. */
  filled?: number;
}

/** A device as a bar, divided among its holders, with real use inside each part. */
export function GpuBar({ gpu, user, telemetry, proposed }: Props): JSX.Element {
  const now = telemetry?.gpus.find(each => each.uuid === gpu.uuid);
  const parts = [...heldParts(gpu, user, telemetry), ...gpu.foreign.map(foreignPart)];
  const state = gpu.out_of_service ? 'out of service' : `${gpu.free} free`;
  const facts = [
    state,
    now?.memory_used != null && `${formatSize(now.memory_used)} in use`,
    now?.utilisation != null && `${percent(now.utilisation)} busy`,
    now?.power != null && `${Math.round(now.power)} W`,
    now?.temperature != null && `${Math.round(now.temperature)} °C`
  ].filter(Boolean);
  const label = [`GPU ${gpu.index}: ${facts.join(', ')}`, ...parts.map(part => part.summary)];
  const width = (share: number) => `${share * 100}%`;

  return (
    <>
      <div className="aq-Gpu" role="img" aria-label={label.join('; ')}>
        <span className="aq-Gpu-index">{gpu.index}</span>
        <div
          className={`aq-Gpu-bar ${gpu.out_of_service ? 'aq-mod-broken' : ''}`}
          title={[gpu.model, ...facts].join(', ')}
        >
          {parts
            .filter(part => part.share > 0)
            .map(part => (
              <span
                key={part.key}
                className={`aq-Gpu-share ${part.colour ? '' : 'aq-mod-foreign'}`}
                style={{ width: width(part.share), background: part.colour }}
                title={part.summary}
              >
                {part.label}
                {part.filled !== undefined && (
                  <span className="aq-Gpu-meter">
                    <span style={{ width: width(part.filled) }} />
                  </span>
                )}
              </span>
            ))}
          {proposed && (
            <span
              className="aq-Gpu-share aq-mod-proposed"
              style={{ width: width(proposed) }}
              title="The next notebook would go here"
            />
          )}
        </div>
        {telemetry?.gpus.some(each => each.utilisation !== null) && (
          <span className="aq-Gpu-busy" title="How busy it is">
            {now?.utilisation != null && percent(now.utilisation)}
          </span>
        )}
      </div>
      {gpu.out_of_service && (
        <p className="aq-Gpu-note aq-mod-broken">Out of service: {gpu.out_of_service}.</p>
      )}
      {gpu.foreign.map(foreignPart).map(part => (
        <p key={part.key} className="aq-Gpu-note">
          <Message text={part.summary} />
        </p>
      ))}
    </>
  );
}

function heldParts(gpu: Gpu, user?: string, telemetry?: Telemetry): Part[] {
  return gpu.holders.map(holder => {
    const usage = usageOf(telemetry, holder.session_id)?.gpus.find(each => each.uuid === gpu.uuid);
    const part: Part = {
      key: holder.session_id,
      share: holder.share,
      label: holder.owner === user ? holder.name.replace(/\.ipynb$/, '') : holder.owner,
      summary: `${holder.owner}'s ${holder.name} holds ${holder.share}`,
      colour: colourOf(holder.session_id)
    };
    if (usage?.memory != null && holder.memory) {
      part.summary += `, and uses ${formatSize(usage.memory)} of ${formatSize(holder.memory)}`;
      part.filled = Math.min(1, usage.memory / holder.memory);
    }
    return part;
  });
}

function foreignPart(use: Foreign, place: number): Part {
  const amounts: Partial<Record<Foreign['kind'], string>> = {
    session: `${use.share} in another Aliquot`,
    pod: 'the whole GPU'
  };
  const amount = amounts[use.kind] ?? formatSize(use.memory);
  return {
    key: `foreign-${place}`,
    share: use.share,
    label: use.user ?? '',
    summary: `${use.summary}: ${amount}`
  };
}
