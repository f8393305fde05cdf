import { Button, UseSignal } from '@jupyterlab/ui-components';
import * as React from 'react';

import { KernelConfig } from '../api/client';
import { ServiceList } from '../apps/ServiceList';
import { CommandIds, Context } from '../context';
import { DashboardIds } from '../dashboard/board';
import { useServed } from '../serving';
import { useCluster } from '../store';
import { Account } from './Account';
import { CacheList } from './CacheList';
import { JobForm } from './JobForm';
import { Notice } from './Message';
import { MlflowServers } from './MlflowServers';
import { NodeList } from './NodeList';
import { IsShown } from './Panel';
import { SessionList } from './SessionList';
import { defaultConfig, SizeForm } from './SizeForm';
import { usePreview } from './usePreview';
import { VfolderList } from './VfolderList';

export function Sidebar({ context }: { context: Context }): JSX.Element {
  const { info, offline, isLockedOut } = useCluster(context.store);
  return (
    <>
      <Account context={context} />
      {offline && <Notice kind="error" text={isLockedOut ? offline : `${offline} Trying again…`} />}
      {!offline && !info && <p className="aq-Empty">Connecting to the controller…</p>}
      {info?.warnings.map(warning => (
        <Notice key={warning} kind="warning" text={warning} />
      ))}
      {info && (
        <fieldset className="aq-Sidebar-content" disabled={offline !== null}>
          {/* Which sessions have a notebook to open is Jupyter's to tell. */}
          <UseSignal signal={context.services.sessions.runningChanged}>
            {() => <Sections context={context} />}
          </UseSignal>
        </fieldset>
      )}
    </>
  );
}

function Sections({ context }: { context: Context }): JSX.Element {
  const { store, commands } = context;
  const cluster = useCluster(store);
  const { apps, services } = useServed(store.serving);
  const [config, setConfig] = React.useState<KernelConfig>(() => defaultConfig(cluster));
  const [isLaunching, setIsLaunching] = React.useState(false);
  const verdict = usePreview(store, config);

  const launch = (event: React.FormEvent) => {
    event.preventDefault();
    setIsLaunching(true);
    void commands.execute(CommandIds.launch, { ...config }).finally(() => setIsLaunching(false));
  };

  return (
    <>
      <Button
        minimal
        small
        className="aq-Link aq-Sidebar-dashboard"
        title={commands.caption(DashboardIds.open)}
        onClick={() => void commands.execute(DashboardIds.open)}
      >
        Dashboard
      </Button>
      <Section title="Nodes">
        <NodeList store={store} preview={verdict.preview} />
      </Section>
      <Section title="New notebook">
        <form className="aq-Launch" onSubmit={launch}>
          <SizeForm {...{ store, commands, config, verdict }} onChange={setConfig} />
          <Button
            type="submit"
            className="jp-mod-styled jp-mod-accept"
            disabled={isLaunching || verdict.error !== null}
          >
            Launch
          </Button>
        </form>
      </Section>
      <Section title="New job" isFolded>
        <JobForm context={context} />
      </Section>
      <Section title="Sessions">
        <SessionList context={context} sessions={cluster.sessions} />
      </Section>
      {apps.length + services.length > 0 && (
        <Section title="Apps and services">
          <ServiceList {...{ context, apps, services }} />
        </Section>
      )}
      <Section title="Vfolders">
        <VfolderList context={context} />
      </Section>
      <Section title="Cache" isFolded>
        <CacheList context={context} />
      </Section>
      <Section title="MLflow" isFolded>
        <MlflowServers context={context} />
      </Section>
    </>
  );
}

/** One that begins folded costs nothing until it is opened. */
function Section(props: {
  title: string;
  isFolded?: boolean;
  children: React.ReactNode;
}): JSX.Element {
  const [isOpen, setIsOpen] = React.useState(!props.isFolded);
  const [wasOpened, setWasOpened] = React.useState(isOpen);
  const isShown = React.useContext(IsShown);
  const toggle = (event: React.SyntheticEvent<HTMLDetailsElement>) => {
    setIsOpen(event.currentTarget.open);
    setWasOpened(true);
  };
  return (
    <details className="aq-Section" open={!props.isFolded} onToggle={toggle}>
      <summary>
        <h2>{props.title}</h2>
      </summary>
      <IsShown.Provider value={isShown && isOpen}>{wasOpened && props.children}</IsShown.Provider>
    </details>
  );
}
