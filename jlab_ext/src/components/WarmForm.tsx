import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Info, Node } from '../api/client';
import { Vfolder } from '../api/vfolders';
import { FormProps } from '../dialogs';
import { nameOf } from '../format';

export interface Warm {
  vfolder: string;
  path: string;
  /** Empty for all. */
  node: string;
  pin: boolean;
}

interface Choices {
  vfolders: readonly Vfolder[];
  nodes: readonly Node[];
  info: Info | null;
}

export function WarmForm(props: FormProps<Warm> & Choices): JSX.Element {
  const { value, onChange, vfolders, nodes, info } = props;
  const mayPin = vfolders.find(each => each.id === value.vfolder)?.may_manage;
  return (
    <div className="aq-SizeForm">
      <label className="aq-Field">
        Vfolder
        <HTMLSelect
          value={value.vfolder}
          options={vfolders.map(each => ({ value: each.id, label: nameOf(each, info) }))}
          onChange={event => onChange({ ...value, vfolder: event.target.value, pin: false })}
        />
      </label>
      <label className="aq-Field">
        Folder
        <input
          value={value.path}
          placeholder="all of it"
          spellCheck={false}
          onChange={event => onChange({ ...value, path: event.target.value })}
        />
      </label>
      <label className="aq-Field">
        Node
        <HTMLSelect
          value={value.node}
          options={[{ value: '', label: 'Every node' }, ...nodes.map(each => each.name)]}
          onChange={event => onChange({ ...value, node: event.target.value })}
        />
      </label>
      {mayPin && (
        <label className="aq-Field">
          Keep it
          <HTMLSelect
            value={String(value.pin)}
            options={[
              { value: 'false', label: 'While there is room' },
              { value: 'true', label: 'Pinned' }
            ]}
            onChange={event => onChange({ ...value, pin: event.target.value === 'true' })}
          />
        </label>
      )}
    </div>
  );
}
