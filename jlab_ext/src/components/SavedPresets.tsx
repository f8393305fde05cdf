import { CommandRegistry } from '@lumino/commands';
import * as React from 'react';

import { JobConfig } from '../api/client';
import { CommandIds } from '../context';
import { fieldsOf, Preset } from '../presets';
import { Store } from '../store';

interface Props {
  store: Store;
  config: JobConfig;
  isForJob: boolean;
  onChange: (config: JobConfig) => void;
  commands?: CommandRegistry;
}

export function SavedPresets(props: Props): JSX.Element | null {
  const { store, config, isForJob, onChange, commands } = props;
  const presets = React.useSyncExternalStore(store.presets.subscribe, store.presets.snapshot);
  const size = fieldsOf(config, isForJob);
  const isChosen = (preset: Preset) =>
    JSON.stringify(fieldsOf(preset.size, isForJob)) === JSON.stringify(size);
  const chosen = presets.find(isChosen);
  const change = () =>
    void (chosen
      ? commands?.execute(CommandIds.removePreset, { name: chosen.name })
      : commands?.execute(CommandIds.savePreset, { ...size }));

  return presets.length === 0 && !commands ? null : (
    <div className="aq-SavedPresets" role="group" aria-label="Saved presets">
      {presets.map(preset => (
        <button
          key={preset.name}
          type="button"
          title={preset.name}
          aria-pressed={preset === chosen}
          onClick={() => onChange({ ...config, ...fieldsOf(preset.size, isForJob) })}
        >
          {preset.name}
        </button>
      ))}
      {commands && (
        <button type="button" className="aq-SavedPresets-change" onClick={change}>
          {chosen ? 'Remove preset' : 'Save as preset…'}
        </button>
      )}
    </div>
  );
}
