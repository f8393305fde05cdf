import {
  closeIcon,
  deleteIcon,
  editIcon,
  LabIcon,
  launchIcon,
  linkIcon,
  shareIcon
} from '@jupyterlab/ui-components';
import * as React from 'react';

import { App, Service } from '../api/serving';
import { ActionButton } from '../components/ActionButton';
import { Message } from '../components/Message';
import { Context } from '../context';
import { Served } from '../serving';
import { AppCommandIds } from './ids';

export function ServiceList({
  context,
  apps,
  services
}: Served & { context: Context }): JSX.Element {
  return (
    <ul className="aq-Sessions" aria-label="Apps and services">
      {apps.map(app => (
        <AppRow key={app.id} context={context} app={app} />
      ))}
      {services.map(service => (
        <ServiceRow key={service.id} context={context} service={service} />
      ))}
    </ul>
  );
}

function actionsOf(context: Context, id: string, name: string) {
  return (label: string, icon: LabIcon, command: string) => (
    <ActionButton {...{ context, label, icon, command, id, name }} />
  );
}

function whose(item: App | Service, isOwn: boolean): string | false {
  if (!isOwn) {
    return `${item.owner}'s`;
  }
  return item.shared_with.length > 0 && `shared with ${item.shared_with.join(', ')}`;
}

function AppRow({ context, app }: { context: Context; app: App }): JSX.Element {
  const { info } = context.store.snapshot();
  const isOwn = app.owner === info?.user;
  const action = actionsOf(context, app.id, `${app.title} of ${app.session_name}`);
  const where = `in ${app.session_name}${app.member === 'main1' ? '' : `, ${app.member}`}`;
  const given = Object.values(app.parameters).filter(each => each !== '.');
  return (
    <li className="aq-Session aq-Served">
      <span className="aq-Session-name">{app.title}</span>
      <span className="aq-Session-actions">
        {action('Open', launchIcon, AppCommandIds.enterApp)}
        {isOwn && info.is_shared && action('Share', shareIcon, AppCommandIds.shareApp)}
        {isOwn && action('Close', closeIcon, AppCommandIds.closeApp)}
      </span>
      <span className="aq-Session-detail">
        {[where, ...given, whose(app, isOwn)].filter(Boolean).join(' · ')}
      </span>
    </li>
  );
}

function ServiceRow({ context, service }: { context: Context; service: Service }): JSX.Element {
  const { info } = context.store.snapshot();
  const isOwn = service.owner === info?.user;
  const mayManage = isOwn || info?.admin;
  const action = actionsOf(context, service.id, service.name);
  const isUnwell = ['degraded', 'failing'].includes(service.state) || service.rolled_back_from;
  const facts = [
    service.replicas > 0 && `${service.ready} of ${service.replicas} ready`,
    `revision ${service.revision}`,
    whose(service, isOwn)
  ];
  return (
    <li className={`aq-Session aq-Served ${isUnwell ? 'aq-mod-warned' : ''}`}>
      <span className="aq-Session-name">{service.name}</span>
      <span className="aq-Session-actions">
        {action('Copy the address of', linkIcon, AppCommandIds.copyAddress)}
        {mayManage && action('Scale', editIcon, AppCommandIds.scaleService)}
        {mayManage && info?.is_shared && action('Share', shareIcon, AppCommandIds.shareService)}
        {mayManage && action('Remove', deleteIcon, AppCommandIds.removeService)}
      </span>
      <span className="aq-Session-detail">
        <span className="aq-Session-state">
          {service.state.charAt(0).toUpperCase() + service.state.slice(1)}
        </span>
        {facts.map(fact => fact && ` · ${fact}`)}
      </span>
      {service.message && (
        <span className="aq-Session-message">
          <Message text={service.message} />
        </span>
      )}
    </li>
  );
}
